"""Uses Unix sockets in the ways that need more than a line. Each function is a handler."""

import ctypes
import errno
import os
import random
import signal
import socket
import struct
import sys
import threading
import time

libc = ctypes.CDLL(None, use_errno=True)


def serve(address, backlog=8, kind=socket.SOCK_STREAM):
    server = socket.socket(socket.AF_UNIX, kind)
    server.bind(address)
    server.listen(backlog)
    return server


def connect(address, kind=socket.SOCK_STREAM):
    with socket.socket(socket.AF_UNIX, kind) as client:
        return errno.errorcode.get(client.connect_ex(address), "ok")


def talk(name):
    """Serves and reaches a socket in each place, and of each kind."""
    results = []
    for number, kind in enumerate([socket.SOCK_STREAM, socket.SOCK_SEQPACKET]):
        own = f"{name}-{number}"
        for address in [f"{os.environ['TMPDIR']}/{own}", f"run/{own}", f"\0{os.getcwd()}/{own}"]:
            with serve(address, kind=kind) as server, socket.socket(socket.AF_UNIX, kind) as client:
                client.connect(address)
                client.send(b"x")
                results.append(server.accept()[0].recv(1).decode())
            results.append(connect(address, kind))
    return results + [connect("run/absent"), connect("run/stale")]


def swap(_):
    """Puts the host's socket in the place of one of its own, before and after it listens."""
    before = socket.socket(socket.AF_UNIX)
    before.bind("run/before")
    after = serve("run/after")
    for name in ["run/before", "run/after"]:
        os.unlink(name)
        os.link("run/host", name)
    before.listen()
    after.listen()
    os.symlink("host", "run/link")
    return [connect(name) for name in ["run/before", "run/after", "run/link"]]


def race(wanted):
    """Connects while another thread changes the address, the descriptor and the path. Gives how often that worked."""
    own = serve("run/mine", backlog=4096)
    address = ctypes.create_string_buffer(110)
    number = os.dup(own.fileno())
    is_over = threading.Event()
    kind = socket.SOCK_STREAM | socket.SOCK_NONBLOCK

    def change():
        choose = random.Random(1).choice
        while not is_over.is_set():
            name = struct.pack("H", socket.AF_UNIX) + choose([b"run/mine", b"run/host", b"run/link"]) + b"\0"
            ctypes.memmove(address, name, len(name))
            with socket.socket(choose([socket.AF_INET, socket.AF_UNIX]), kind) as fresh:
                os.dup2(fresh.fileno(), number)
            os.symlink(choose(["mine", "host"]), "run/next")
            os.rename("run/next", "run/link")

    sys.setswitchinterval(1e-5)
    changer = threading.Thread(target=change)
    changer.start()
    reached = 0
    for attempt in range(500 * wanted):
        with socket.socket(socket.AF_UNIX, kind) as client:
            reached += libc.connect(number if attempt % 2 else client.fileno(), address, 110) == 0
        if reached == wanted:
            break
        time.sleep(1e-4)
    is_over.set()
    changer.join()
    return reached


def block(_):
    """Connects to a socket whose queue is full. A timeout, a signal and an accept must each end the wait."""
    full = "\0" + os.getcwd()
    server = serve(full, backlog=0)
    queued = socket.socket(socket.AF_UNIX)
    queued.connect(full)

    impatient = socket.socket(socket.AF_UNIX)
    impatient.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, struct.pack("ll", 0, 100_000))
    results = [errno.errorcode[impatient.connect_ex(full)]]

    def interrupt(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, interrupt)
    signal.setitimer(signal.ITIMER_REAL, 0.1)
    try:
        results.append(connect(full))
    except TimeoutError:
        results.append("interrupted")

    # With SA_RESTART the wait goes on.
    signal.signal(signal.SIGALRM, lambda *_: None)
    signal.siginterrupt(signal.SIGALRM, False)
    signal.setitimer(signal.ITIMER_REAL, 0.05)
    threading.Timer(0.4, server.accept).start()
    began = time.monotonic()
    return [*results, connect(full), time.monotonic() - began > 0.3]


def block_for_good(_):
    with serve("\0" + os.getcwd(), backlog=0) as server:
        with open("name", "wb") as file:
            file.write(server.getsockname()[1:])
        while connect(server.getsockname()) == "ok":
            pass


def beneath_a_filter(action, command):
    """Runs a command under a seccomp filter, as a container does, that takes one action on pidfd_getfd."""
    # A listener is there for some other call, as in WSL.
    call = 1000 if action == 0x7FC00000 else 438
    program = struct.pack("HBBI" * 4, 0x20, 0, 0, 0, 0x15, 0, 1, call, 6, 0, 0, action, 6, 0, 0, 0x7FFF0000)
    held = ctypes.create_string_buffer(program)
    seccomp = {"x86_64": 317, "aarch64": 277}[os.uname().machine]
    new_listener = 8 if action == 0x7FC00000 else 0
    libc.prctl(38, 1, 0, 0, 0)
    listener = libc.syscall(seccomp, 1, new_listener, struct.pack("HP", 4, ctypes.addressof(held)))
    assert listener >= 0
    os.set_inheritable(listener, True)
    os.execvp(command[0], command)
