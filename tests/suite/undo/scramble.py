"""scramble.py SEED COUNT: does so many random things to the working directory. What fails is passed over."""

import mmap
import os
import random
import shutil
import sys

dice = random.Random(int(sys.argv[1]))
NAMES = [
    b"a",
    b"b",
    b"c",
    b"a.b",
    b"a b",
    b"-rf",
    b"new\nline",
    b"\xff\xfe",
    b"\x1b[2J",
    "é".encode(),
    b"n" * 255,
    b"*",
]
FILE_MODES = [0o644, 0o600, 0o755, 0o444, 0o200, 0]
DIRECTORY_MODES = [0o755, 0o755, 0o700, 0o1777, 0o555, 0o300, 0o600, 0]


def paths():
    found = []
    for above, directories, files in os.walk(b"."):
        directories[:] = sorted(name for name in directories if not name.startswith(b"."))
        found += [above + b"/" + name for name in directories + sorted(files)]
    return found


def old():
    return dice.choice(paths() or [b"none"])


def new():
    directories = [path for path in paths() if os.path.isdir(path) and not os.path.islink(path)]
    return dice.choice([b".", *directories]) + b"/" + dice.choice(NAMES)


def plain(path):
    if os.path.islink(path) or not os.path.isfile(path):
        raise OSError
    return path


def write():
    with open(new(), "xb") as file:
        file.write(dice.randbytes(dice.choice([0, 1, 40, 40, 5000, 1_200_000])))


def overwrite_and_keep_the_times():
    path = plain(old())
    times = os.stat(path)
    with open(path, "r+b") as file:
        file.write(dice.randbytes(min(times.st_size, 8)))
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))


def write_through_a_mapping():
    with open(plain(old()), "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        mapped[0] = (mapped[0] + 1) % 256


def remove(path):
    if os.path.isdir(path) and not os.path.islink(path):
        shutil.rmtree(path)
    else:
        os.unlink(path)


def change_kind():
    path = old()
    remove(path)
    dice.choice([os.mkdir, os.mkfifo, lambda it: os.symlink(b"a", it), lambda it: open(it, "x").close()])(path)


def change_mode():
    path = old()
    if not os.path.islink(path):
        os.chmod(path, dice.choice(DIRECTORY_MODES if os.path.isdir(path) else FILE_MODES))


ACTIONS = [
    *[write] * 5,
    *[lambda: os.mkdir(new())] * 3,
    *[change_mode, lambda: os.rename(old(), new())] * 2,
    lambda: os.symlink(dice.choice([b"..", b"/etc/passwd", b"nowhere", b"\xff"]), new()),
    lambda: os.link(plain(old()), new()),
    lambda: os.truncate(plain(old()), dice.randrange(100)),
    lambda: remove(old()),
    overwrite_and_keep_the_times,
    write_through_a_mapping,
    change_kind,
]
for _ in range(int(sys.argv[2])):
    try:
        dice.choice(ACTIONS)()
    except (OSError, ValueError):
        continue
