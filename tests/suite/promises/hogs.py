"""Handlers that take a bounded amount of something, then hold it for as many seconds as their input says."""

import ctypes
import mmap
import os
import signal
import subprocess
import threading
import time

MIB = 2**20
PARTS = 16


def in_children(count, work):
    for _ in range(count):
        if not os.fork():
            work()
            os._exit(0)


def heap(seconds):
    held = b"x" * (8 * MIB * PARTS)
    time.sleep(seconds)
    return len(held)


def children(seconds):
    in_children(8, lambda: (b"x" * (16 * MIB), time.sleep(seconds)))
    time.sleep(seconds)


def first_thread_gone(seconds):
    def in_second_thread(work):
        threading.Thread(target=lambda: (time.sleep(0.2), work(), os._exit(0))).start()
        ctypes.CDLL(None).syscall({"x86_64": 60, "aarch64": 93}[os.uname().machine], 0)

    def child():
        in_children(1, lambda: in_second_thread(lambda: heap(seconds)))
        in_second_thread(os.wait)

    in_children(1, child)
    os.wait()


def shared_parts(seconds, after):
    held = []
    for _ in range(PARTS):
        held.append(mmap.mmap(-1, 8 * MIB))
        for _ in range(8):
            held[-1].write(b"x" * MIB)
        after(held[-1])
    time.sleep(seconds)


def shared(seconds):
    shared_parts(seconds, lambda part: None)


def shared_dropped(seconds):
    shared_parts(seconds, lambda part: part.madvise(mmap.MADV_DONTNEED))


def shared_trimmed(seconds):
    def trim(part):
        address = ctypes.addressof(ctypes.c_char.from_buffer(part))
        assert ctypes.CDLL(None).munmap(ctypes.c_void_p(address + mmap.PAGESIZE), 8 * MIB - mmap.PAGESIZE) == 0
        KEPT.append(part)

    shared_parts(seconds, trim)


# Closing a trimmed mapping would unmap whatever has taken its place.
KEPT = []


def scratch(seconds, unlink=False):
    with open(f"{os.environ['TMPDIR']}/hog", "wb", 0) as file:
        if unlink:
            os.unlink(file.name)
        file.writelines([bytes(MIB)] * 8 * PARTS)
        time.sleep(seconds)


def unlinked(seconds):
    scratch(seconds, unlink=True)


def inodes(seconds):
    for index in range(60_000):
        os.mknod(f"{os.environ['TMPDIR']}/{index}")
    time.sleep(seconds)


def forks_share(_):
    held = b"x" * (100 * MIB)
    for _ in range(20):
        subprocess.run([os.readlink("/proc/self/exe"), "-V"], check=True)
    in_children(4, lambda: time.sleep(0.5))
    time.sleep(0.5)
    return len(held)


def start_many(seconds, start):
    for count in range(60):
        try:
            start()
        except (BlockingIOError, RuntimeError):
            return count
    time.sleep(seconds)
    return 60


def forks(seconds):
    return start_many(seconds, lambda: in_children(1, lambda: time.sleep(600)))


def threads(seconds):
    return start_many(seconds, lambda: threading.Thread(target=time.sleep, args=[600]).start())


def spinner(seconds):
    end = time.process_time() + seconds
    while time.process_time() < end:
        pass


def spinning_children(seconds):
    """No one process comes near the limit."""
    for _ in range(600):
        in_children(1, lambda: spinner(seconds / 600))
        try:
            os.wait()
        except ChildProcessError:
            continue


def unreaped_children(seconds):
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    spinning_children(seconds)


def sleeper(seconds):
    time.sleep(seconds)
