"""Plays a person at a shell, who presses Ctrl-Z in a full-screen Python behind the command in the arguments."""

import os
import pty
import select
import shlex
import sys

INSIDE = """
import os, signal, termios, tty
usual = termios.tcgetattr(0)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCONT])
tty.setraw(0)
print("read" + "y", flush=True)
assert os.read(0, 1) == b"\\x1a"
termios.tcsetattr(0, termios.TCSANOW, usual)
os.kill(0, signal.SIGTSTP)
signal.sigwait([signal.SIGCONT])
print("resume" + "d", flush=True)
"""

shell, terminal = pty.fork()
if not shell:
    os.environ["INSIDE"] = INSIDE
    os.execvp("bash", ["bash", "--norc"])


def answer(keys, expected):
    os.write(terminal, keys.encode())
    text = b""
    while expected.encode() not in text:
        assert select.select([terminal], [], [], 60)[0], text
        text += os.read(terminal, 4096)


answer(f'{shlex.join(sys.argv[1:])} python3 -c "$INSIDE"\r', "ready")
answer("\x1a", "Stopped")
answer("fg; exit\r", "resumed")
sys.exit(os.waitstatus_to_exitcode(os.waitpid(shell, 0)[1]))
