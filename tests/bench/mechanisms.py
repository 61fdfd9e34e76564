"""mechanisms.py BIN: times the same commands under each mechanism. Run it as an ordinary user.

The mechanisms take turns, and each figure is a median.
"""

import statistics
import subprocess
import sys
import time
from pathlib import Path

TOUBA = Path(sys.argv[1], "touba").resolve()
MECHANISMS = ["bubblewrap-seccomp-landlock", "seccomp-landlock"]
COMMANDS = {
    "true": ["true"],
    "Python that imports asyncio": ["python3", "-c", "import asyncio"],
    "10,000 opens": ["python3", "-c", "import os\nfor _ in range(10000): os.close(os.open(os.__file__, os.O_RDONLY))"],
}


def milliseconds(mechanism, command):
    began = time.perf_counter()
    subprocess.run([TOUBA, "exec", "--mechanism", mechanism, "--", *command], check=True, stdin=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


for name, command in COMMANDS.items():
    rounds = [[milliseconds(mechanism, command) for mechanism in MECHANISMS] for _ in range(31)]
    default, without = map(statistics.median, zip(*rounds))
    print(f"{name}: {without:.1f} ms without namespaces, {default:.1f} ms by default: {without / default:.2f}")
