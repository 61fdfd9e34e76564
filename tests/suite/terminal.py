"""Plays a person at a terminal, who runs a Python behind the command in the arguments, types, and presses Ctrl-C."""

import fcntl
import json
import os
import select
import struct
import subprocess
import sys
import termios

INSIDE = """
import fcntl, json, os, signal, sys, termios, time
signal.signal(signal.SIGINT, signal.SIG_DFL)
try:
    fcntl.ioctl(0, termios.TIOCSTI, b"x")
    termios.tcflush(0, termios.TCIFLUSH)
    pushed = True
except OSError:
    pushed = False
print("ready", file=open("/dev/stdout", "w"), flush=True)
own = os.fstat(0).st_rdev == int(sys.argv[1])
print(json.dumps({"size": list(os.get_terminal_size()), "own": own, "pushed": pushed, "line": input()}), flush=True)
time.sleep(60)
"""

outer, inner = os.openpty()
fcntl.ioctl(outer, termios.TIOCSWINSZ, struct.pack("4H", 31, 101, 0, 0))
before = termios.tcgetattr(inner)
child = subprocess.Popen(
    [*sys.argv[1:], "python3", "-c", INSIDE, str(os.fstat(inner).st_rdev)],
    stdin=inner,
    stdout=inner,
    stderr=inner,
    start_new_session=True,
    preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
)


def read_until(end):
    text = b""
    while end not in text:
        assert select.select([outer], [], [], 60)[0], text
        text += os.read(outer, 4096)
    return text.decode()


read_until(b"ready")
os.write(outer, b"typed\r")
report = read_until(b"}")
os.write(outer, b"\x03")
status = child.wait(60)
seen = json.loads(report[report.index("{") :])
print(json.dumps({**seen, "status": status, "restored": termios.tcgetattr(inner) == before}))
