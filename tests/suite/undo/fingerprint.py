"""Prints each path beneath the argument, with its kind, its mode and a digest of its bytes or its target."""

import hashlib
import os
import stat
import sys


def describe(above, name, path):
    mode = os.lstat(name, dir_fd=above).st_mode
    content = b""
    if stat.S_ISLNK(mode):
        content = os.readlink(name, dir_fd=above)
    elif stat.S_ISREG(mode):
        with open(os.open(name, os.O_RDONLY, dir_fd=above), "rb") as file:
            content = file.read()
    print(path[-200:], oct(mode), hashlib.sha256(content).hexdigest()[:16])
    if stat.S_ISDIR(mode):
        directory = os.open(name, os.O_RDONLY, dir_fd=above)
        for inner in sorted(map(os.fsencode, os.listdir(directory))):
            describe(directory, inner, path + b"/" + inner)
        os.close(directory)


describe(None, os.fsencode(sys.argv[1]), b"")
