"""undo.py BIN [FILES...]: times the recording of changes beside `git status` and `cp -a`, among so many files.

Run it as an ordinary user. The contenders take turns, and each figure is a median.
"""

import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOUBA = str(Path(sys.argv[1], "touba").resolve())
GIT = ["git", "-c", "user.name=Bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0"]
FILES_IN_A_DIRECTORY = 20


def timed(*words):
    """Gives the milliseconds that a command takes, and the MiB of its largest process."""
    began = time.perf_counter()
    child = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    assert status == 0, words
    return (time.perf_counter() - began) * 1000, usage.ru_maxrss / 1024


def make_repository(count):
    """Files are text of 0.2 to 8 KB. Their objects are packed, as after a clone."""
    dice = random.Random(18)
    filler = dice.randbytes(4000).hex()
    for number in range(count):
        directory = Path(f"{number // 10_000}/{number // 500 % 20}/{number // FILES_IN_A_DIRECTORY % 25}")
        directory.mkdir(parents=True, exist_ok=True)
        (directory / f"file_{number}.txt").write_text(f"{number}\n{filler[: dice.randrange(200, 8000)]}\n")
    subprocess.run([*GIT, "init", "-q"], check=True)
    # With this, git writes one pack and no loose objects.
    subprocess.run([*GIT, "-c", "core.bigFileThreshold=1", "-c", "core.compression=1", "add", "-A"], check=True)
    subprocess.run([*GIT, "commit", "-qm", "All"], check=True)


def size_of(directory):
    return sum(path.stat().st_size for path in directory.rglob("*") if path.is_file())


def first_snapshot(place):
    copies, snapshots = [], []
    for _ in range(3):
        for old in ["copy", "state"]:
            shutil.rmtree(place / old, ignore_errors=True)
        os.sync()
        copies.append(timed("cp", "-a", ".", place / "copy")[0])
        os.sync()
        snapshots.append(timed(TOUBA, "exec", "--undoable", "--rw", ".", "--", "true"))
    return statistics.median(copies), *map(statistics.median, zip(*snapshots))


def one_changed_file():
    edit = ["--rw", ".", "--", "sh", "-c", "echo more >> 0/0/0/file_0.txt"]
    rounds = [
        (timed("git", "status")[0], timed(TOUBA, "exec", *edit)[0], *timed(TOUBA, "exec", "--undoable", *edit))
        for _ in range(15)
    ]
    status, plain, recorded, memory = map(statistics.median, zip(*rounds))
    return status, recorded - plain, memory


def measure(count):
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        place = Path(name)
        os.environ["XDG_STATE_HOME"] = str(place / "state")
        (place / "project").mkdir()
        os.chdir(place / "project")
        make_repository(count)
        copy, snapshot, snapshots_memory = first_snapshot(place)
        size = size_of(place / "state")
        status, added, memory = one_changed_file()
        growth = (size_of(place / "state") - size) / 15
        print(f"{count} files: a first snapshot takes {snapshot:.0f} ms, {snapshot / copy:.2f} of cp -a")
        print(f"{count} files: recording adds {added:.0f} ms, {added / status:.2f} of git status")
        file_size = Path("0/0/0/file_0.txt").stat().st_size
        print(
            f"{count} files: the store takes {size >> 20} MiB, and grows {growth:.0f} bytes for a file of {file_size}"
        )
        print(f"{count} files: {snapshots_memory:.0f} MiB for the first snapshot, {memory:.0f} MiB for a recording")
        os.chdir("/")
        return snapshot, added, snapshots_memory, memory


results = [measure(int(count)) for count in sys.argv[2:] or [50_000, 500_000]]
ratios = ", ".join(f"{last / first:.1f}" for first, last in zip(results[0], results[-1]))
print(f"the last size against the first (first snapshot, recording, and the memory of each): {ratios}")
