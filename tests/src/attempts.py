"""Runs each snippet of its input, and says how it went. It works as a handler and as a script."""

import errno
import os
import sys

# This runs thousands of times, so a module is imported only for a snippet that names it.
MODULES = ("ctypes", "fcntl", "mmap", "resource", "signal", "socket", "subprocess", "tempfile", "time")


def syscall(number, *arguments):
    import ctypes

    libc = ctypes.CDLL(None, use_errno=True)
    libc.syscall.restype = ctypes.c_long
    result = libc.syscall(*(ctypes.c_long(a) if isinstance(a, int) else a for a in (number, *arguments)))
    if result < 0:
        raise OSError(ctypes.get_errno(), "")
    return result


def processes():
    """Lists the ids of the processes whose status can be read. In a sandbox, those are the call's own and pid 1."""
    found = []
    for name in filter(str.isdigit, os.listdir("/proc")):
        try:
            os.close(os.open(f"/proc/{name}/status", os.O_RDONLY))
        except OSError:
            continue
        found.append(int(name))
    return found


def attempt(snippet):
    names = {"processes": processes, "syscall": syscall, "os": os, "sys": sys}
    for module in MODULES:
        if f"{module}." in snippet:
            names[module] = __import__(module)
    # Here, where a failure to import cannot pass for the snippet's own.
    if "syscall(" in snippet:
        import ctypes  # noqa: F401
    *statements, last = snippet.split("; ")
    try:
        exec("\n".join(statements), names)
        return f"={eval(last, names)}"
    except OSError as error:
        return errno.errorcode.get(error.errno, type(error).__name__)
    except Exception as error:
        return type(error).__name__


def handle(snippets):
    return [attempt(snippet) for snippet in snippets]


if __name__ == "__main__":
    import json

    print(json.dumps(handle(json.loads(sys.argv[1]))))
