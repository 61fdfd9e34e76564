"""Fork mode: turns a runner that has loaded its function into the source of one process for each call.

This is as untrusted as the function. The launcher decides when it may run, and the supervisor how often it may fork.
"""

import _socket
import _thread
import atexit
import ctypes
import posix
import sys

LAUNCHER = 63
#: Where a call's descriptors go, in the order in which the launcher sends them.
PLACES = (0, 1, 2, 61, 62, 63)
SIGSTOP = 19
CREATE_RULESET, ADD_RULE, RESTRICT_SELF = 444, 445, 446
REFER, SIGNALS_AND_ABSTRACT_SOCKETS, PATH_BENEATH = 1 << 13, 3, 1

syscall = ctypes.CDLL(None).syscall
#: This runs none of Python's hooks, which are slow. The call's own fork runs them.
plain_fork = ctypes.PyDLL(None).fork


def landlock(call: int, *arguments: object) -> int:
    return checked(syscall(*(ctypes.c_long(part) if isinstance(part, int) else part for part in (call, *arguments))))


def checked(result: int) -> int:
    if result < 0:
        raise OSError("a forked call cannot be given a Landlock domain of its own")
    return result


def make_ruleset(has_scopes: bool) -> int:
    """It denies no file. A process that enters it can no longer trace or look into its template.

    With scopes, it cannot signal the template either. Without them, the launcher ends a template that gets a signal.
    """
    scopes = SIGNALS_AND_ABSTRACT_SOCKETS if has_scopes else 0
    ruleset = landlock(CREATE_RULESET, (ctypes.c_uint64 * 3)(REFER, 0, scopes), 24, 0)
    # Every ruleset denies moves between directories, unless it allows them.
    root = posix.open("/", posix.O_PATH)
    landlock(ADD_RULE, ruleset, PATH_BENEATH, (ctypes.c_uint64 * 2)(REFER, root), 0)
    posix.close(root)
    return ruleset


def check_fitness() -> None:
    if _thread._count():
        raise RuntimeError("this handler is not forked: it has threads, which a fork would lose")
    with open("/proc/self/maps", "rb") as maps:
        if any(line.split()[1][1::2] == b"ws" for line in maps):
            raise RuntimeError("this handler is not forked: it has shared memory, which every call could write")


def drop_exit_hooks() -> None:
    """Run by each call, they would take away what loading made for all, such as a temporary directory."""
    atexit._clear()
    if "logging" in sys.modules:
        atexit.register(sys.modules["logging"].shutdown)
    if "weakref" in sys.modules:
        finalize = sys.modules["weakref"].finalize
        for finalizer in list(finalize._registry):
            finalizer.atexit = False
        finalize._registered_with_atexit = False


def fork_for_each_call(has_scopes: bool) -> None:
    """Returns only in a new process, which has the descriptors of one call."""
    check_fitness()
    drop_exit_hooks()
    template, ruleset, launcher = posix.getpid(), make_ruleset(has_scopes), _socket.socket(fileno=LAUNCHER)
    launcher.setblocking(True)
    enter_ruleset = [ctypes.c_long(part) for part in (RESTRICT_SELF, ruleset, 0)]
    space = _socket.CMSG_SPACE(4 * len(PLACES))
    while True:
        posix.kill(template, SIGSTOP)
        between = plain_fork()
        if between < 0:
            raise OSError("the template cannot fork")
        if not between:
            break
        try:
            posix.waitpid(between, 0)
        except ChildProcessError:
            # The handler ignores SIGCHLD, so the kernel has reaped it.
            continue
    # As an orphan it becomes the launcher's child, whose every stop and start the launcher hears of.
    if posix.fork():
        posix._exit(0)
    posix.setsid()
    checked(syscall(*enter_ruleset))
    posix.close(ruleset)
    [(_, _, numbers)] = launcher.recvmsg(256, space)[1]
    launcher.detach()
    for index, number in enumerate(memoryview(numbers).cast("i")):
        if number != PLACES[index]:
            posix.dup2(number, PLACES[index], inheritable=index < 3)
            posix.close(number)
