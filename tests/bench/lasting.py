"""lasting.py BIN: times a lasting sandbox beside an unconfined Jupyter kernel and a bare subprocess.

Run it with a Python that has ipykernel, as an ordinary user. Each pair is measured in turns, and gives its medians.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import touba
from jupyter_client.manager import start_new_kernel

os.environ["TOUBA_COMMAND"] = str(Path(sys.argv[1], "touba").resolve())
IDLE_SANDBOXES, IDLE_SECONDS = 100, 10


def timed(work):
    began = time.perf_counter()
    work()
    return (time.perf_counter() - began) * 1000


def compare(name, count, ours, theirs):
    confined, other = map(statistics.median, zip(*[(ours(), theirs()) for _ in range(count)]))
    print(
        f"{name}: {confined:.2f} ms against {other:.2f} ms: {confined / other:.2f}, or inverted {other / confined:.1f}"
    )


def in_the_kernel(client):
    shown = []
    client.execute_interactive("1 + 1", output_hook=shown.append, timeout=60)
    assert any(message["content"].get("data") == {"text/plain": "2"} for message in shown)


def in_the_sandbox(box):
    assert box.run_code("1 + 1").text == "2"


def first_cell_of_a_sandbox():
    """The SDK keeps one server for each directory, so in a new one the server's start is counted too."""
    os.chdir(tempfile.mkdtemp(dir=place))
    began = time.perf_counter()
    with touba.Sandbox() as box:
        in_the_sandbox(box)
        return (time.perf_counter() - began) * 1000


def first_cell_of_a_kernel():
    began = time.perf_counter()
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
    in_the_kernel(client)
    taken = (time.perf_counter() - began) * 1000
    client.stop_channels()
    manager.shutdown_kernel(now=True)
    return taken


def cpu_seconds(process):
    """Of each thread of a process and its descendants."""
    times = {}
    for thread in Path(f"/proc/{process}/task").iterdir():
        times[thread.name] = int((thread / "schedstat").read_text().split()[0]) / 1e9
        for child in (thread / "children").read_text().split():
            times.update(cpu_seconds(child))
    return times


def idle(**limits):
    boxes = [touba.Sandbox(max_memory="200M"), *(touba.Sandbox(**limits) for _ in range(IDLE_SANDBOXES - 1))]
    for box in boxes:
        in_the_sandbox(box)
    # With no request to wake anything, this one later takes too much. No process of it does so alone.
    hog = "python -c 'import time; held = b\"x\" * (90 << 20); time.sleep(600)'"
    boxes[0].exec(f"(sleep {IDLE_SECONDS + 5}; for n in 1 2 3; do {hog} & done) &")
    time.sleep(3)
    before = cpu_seconds(os.getpid())
    time.sleep(IDLE_SECONDS)
    share = sum(now - before.get(thread, 0) for thread, now in cpu_seconds(os.getpid()).items()) / IDLE_SECONDS
    time.sleep(5)
    try:
        boxes[0].exec("true")
        sys.exit("the limit on memory was not enforced")
    except touba.ToubaError as error:
        print(f"{IDLE_SANDBOXES} idle sandboxes, {limits}: {share:.1%} of a core; one that then grew got {error.code}")
    for box in boxes:
        box.close()


with tempfile.TemporaryDirectory() as place:
    compare("from nothing to a first cell", 15, first_cell_of_a_sandbox, first_cell_of_a_kernel)
    manager, client = start_new_kernel(stderr=subprocess.DEVNULL)
    with touba.Sandbox() as box:
        compare(
            "a trivial cell",
            500,
            lambda: timed(lambda: in_the_sandbox(box)),
            lambda: timed(lambda: in_the_kernel(client)),
        )
        compare(
            "exec of true",
            1000,
            lambda: timed(lambda: box.exec(["true"])),
            lambda: timed(lambda: subprocess.run(["true"], capture_output=True)),
        )
    client.stop_channels()
    manager.shutdown_kernel(now=True)
    idle()
    idle(max_memory="200M")
