"""Uses the Python SDK as a program would. It confines functions of its own file."""

import asyncio
import gc
import inspect
import os
import signal
import sys
import time

import touba


def read(name, *, upper=False):
    text = open(name).read()
    return text.upper() if upper else text


def variables():
    return [os.environ["LANG"], "https_proxy" in os.environ]


async def wait(seconds):
    await asyncio.sleep(seconds)
    return sys.executable


confined_read = touba.confine(read, read=["data"])


def labelled(function):
    return lambda: ["outside", function()]


@labelled
@touba.confine
def decorated():
    return 1


def failure(call, kind=touba.ToubaError):
    try:
        call()
    except kind as error:
        return error
    raise AssertionError("it did not fail")


async def concurrently():
    confined_wait = touba.confine(wait, timeout=600)
    assert await asyncio.gather(confined_wait(0), confined_read.aio("data/file")) == [sys.executable, "x"]
    try:
        await asyncio.wait_for(confined_wait(600), 0.5)
    except asyncio.TimeoutError:
        return await confined_wait(0)
    raise AssertionError("it was not cancelled")


async def flood():
    """Far more calls than the server takes at once, none of which would end by itself."""
    forked = touba.confine(wait, timeout=600, reuse="fork")
    await forked(0)
    calls = [asyncio.ensure_future(forked(600)) for _ in range(3000)]
    await asyncio.sleep(0.5)
    for call in calls:
        call.cancel()
    return await asyncio.wait_for(asyncio.gather(*(forked(0) for _ in range(800))), 300)


async def closed_early():
    echo = touba.confine("tool.mjs:echo")
    call = asyncio.ensure_future(echo.aio(1))
    await asyncio.sleep(0)
    echo.close()
    return await call


def process_id():
    return os.getpid()


def sandboxes():
    return len(open(f"/proc/{server()}/task/{server()}/children").read().split())


def comes_true(holds):
    return any(holds() or time.sleep(0.02) for _ in range(1000))


def server():
    tasks = os.listdir("/proc/self/task")
    return int("".join(open(f"/proc/self/task/{task}/children").read() for task in tasks))


if __name__ == "__main__":
    assert confined_read("data/file", upper=True) == "X"
    assert inspect.signature(confined_read) == inspect.signature(read)
    error = failure(lambda: confined_read("private"))
    assert (error.code, error.class_) == ("ToolHandlerProcessError", "FileNotFoundError") and read("private")
    assert error.position[:2] == ("sdk_check.py", read.__code__.co_firstlineno + 1) and "private" not in str(error)
    assert asyncio.run(concurrently())
    assert touba.confine("tool.mjs:add", env={"N": "2"})(1) == 3

    assert len(asyncio.run(flood())) == 800
    gc.collect()
    # Only `confined_read` is still in use.
    assert comes_true(lambda: sandboxes() == 2)
    forked = touba.confine(process_id, reuse="fork")
    assert forked() < forked() and sandboxes() == 3
    forked.close()

    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for endless in (touba.confine("tool.mjs:spin", timeout=600, pool=0), touba.confine("never_loads.py", timeout=600)):
        signal.alarm(1)
        failure(lambda: endless(True), KeyboardInterrupt)  # noqa: B023
        assert comes_true(lambda: sandboxes() == 2)
    assert asyncio.run(closed_early()) == 1
    assert comes_true(lambda: sandboxes() == 2)

    assert decorated() == ["outside", 1]
    with open("huge.py", "w") as source:
        source.write("import os\ndef handle(_): os.write(62, b'[' * 10**5 + b']' * 10**5); os._exit(0)")
    first = server()
    assert failure(touba.confine("huge.py")).code == "ToolHandlerInvalidResponse" and server() == first
    os.environ["TOUBA_FUNCTION"] = "[]"
    failure(lambda: touba.confine(read)("private"))

    later = touba.confine(read, read=["later"])
    assert failure(lambda: later("later")).hint
    os.link("private", "later")
    assert later("later") == "y"
    later.close()

    assert touba.confine(variables, secrets=["LANG@localhost:1"])() == ["touba-placeholder-LANG-value", True]
    assert touba.confine(variables, secrets=["LANG"], allow_hosts=["localhost:1"])() == ["[redacted]", True]
    failure(lambda: touba.confine(read, allow_hosts=[], allow_network=True), TypeError)

    failure(confined_read, TypeError)
    for flawed in ({"read": "/data"}, {"denied": [".env"]}, {"policy": "policy.json"}):
        failure(lambda: touba.confine(read, **flawed), TypeError)  # noqa: B023
    failure(lambda: touba.confine(lambda: 0), TypeError)

    os.kill(server(), 9)
    time.sleep(0.5)
    assert confined_read("data/file") == "x"
    sys.platform = "darwin"
    assert failure(lambda: touba.confine("huge.py")()).code == "HandlerSandboxUnsupportedPlatform"
    print("passed")
