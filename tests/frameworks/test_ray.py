"""`map` on a real local cluster. Each node is a raylet with its own workers, and its own variables."""

import datetime
import fcntl
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import batch
import pytest
import ray
import touba
import touba.adapters.ray as on_ray
from ray.cluster_utils import Cluster

os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
HOLD = "__import__('fcntl').flock(os.open('out/lock', os.O_CREAT | os.O_RDWR), 2)"


@pytest.fixture(scope="module")
def head():
    # With these, a node that has died is missed within seconds.
    checks = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500, "health_check_failure_threshold": 3}
    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 0, "_system_config": checks})
    ray.init(address=cluster.address)
    yield cluster
    ray.shutdown()
    cluster.shutdown()


@pytest.fixture
def cluster(head, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.mkdir("out")
    yield head
    for node in list(head.worker_nodes):
        head.remove_node(node, allow_graceful=False)


def add_node(cluster, **variables):
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        return cluster.add_node(num_cpus=1)


def eventually(condition):
    assert any(condition() or time.sleep(0.02) for _ in range(1500))


def is_unlocked():
    with open("out/lock") as lock:
        try:
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB) is None
        except BlockingIOError:
            return False


def test_each_node_confines_with_its_own_touba(cluster, tmp_path, monkeypatch):
    for name in "ab":
        Path(name).write_text(f'#!/bin/sh\ntouch {tmp_path}/{name}.used\nexec touba "$@"')
        Path(name).chmod(0o755)
        add_node(cluster, TOUBA_COMMAND=str(tmp_path / name))
    Path("private").write_text("")
    monkeypatch.setenv("KEY", "set after the nodes began")
    evaluate = touba.confine(batch.evaluate, rw=["out"], secrets=["KEY"], timeout=20, reuse="fork")

    together = ["touch('a') or until('b') and 0", "touch('b') or until('a') and 1"]
    assert list(on_ray.map(evaluate, together)) == [0, 1]
    assert Path("a.used").exists() and Path("b.used").exists()

    items = ["open('out/a').read()", "open('private').read()", "time.sleep(600)", object(), "len(os.environ['KEY'])"]
    granted, hidden, late, unsent, key = on_ray.map(evaluate.with_timeout(1), items, return_exceptions=True)
    assert (granted, hidden.class_, late.code) == ("", "FileNotFoundError", "ToolHandlerTimeout")
    assert (type(unsent), key) == (TypeError, 25)
    day = datetime.date(2026, 1, 1)
    assert list(on_ray.map(touba.confine(batch.later), [day], [31])) == [datetime.date(2026, 2, 1)]

    results = on_ray.map(evaluate, ["until('locked')", f"{HOLD} or touch('locked') or time.sleep(600)"])
    assert next(results) is True and not is_unlocked()
    began = time.monotonic()
    results.close()
    eventually(is_unlocked)
    # Its timeout would end it too.
    assert time.monotonic() - began < 15


def test_a_node_that_cannot_confine_refuses_and_runs_nothing(cluster):
    node = add_node(cluster, TOUBA_MAX_LANDLOCK_ABI="2")
    with pytest.raises(touba.ToubaError, match=f"on the node .*{node.node_id[:8]}.*Landlock"):
        list(on_ray.map(touba.confine(batch.evaluate, rw=["out"]), ["touch('ran')"], return_exceptions=True))
    assert os.listdir("out") == []


@pytest.mark.parametrize("retries", [0, 1])
def test_an_item_whose_node_dies_is_repeated_only_when_asked(cluster, retries):
    doomed = add_node(cluster)

    # A second attempt gets the lock only once the first one's sandbox has gone.
    first_time = "os.path.exists('out/locked') or touch('locked') or time.sleep(600)"
    effect = f"{HOLD} or open('out/effects', 'a').write('.') and ({first_time})"
    evaluate = touba.confine(batch.evaluate, rw=["out"], timeout=600)
    results = on_ray.map(evaluate, [effect, "1", "2"], workers=1, return_exceptions=True, retries=retries)
    # A node ends with the thread that started it, so it is the map that gets another.
    taken = []
    threading.Thread(target=taken.extend, args=[results], daemon=True).start()
    eventually(Path("out/locked").exists)
    add_node(cluster)
    cluster.remove_node(doomed, allow_graceful=False)
    eventually(lambda: len(taken) == 3)
    first, *rest = taken
    assert (first if retries else first.code) == (True if retries else "ToolHandlerLost")
    assert rest == [1, 2] and Path("out/effects").read_text() == "." * (1 + retries)
    eventually(is_unlocked)


@pytest.mark.parametrize("flags", [[], ["--ray"]])
def test_the_example_scores_alike_on_one_machine_and_on_ray(cluster, flags):
    for _ in flags:
        add_node(cluster)
    variables = {**os.environ, "RAY_ADDRESS": cluster.address}
    example = Path(__file__).with_name("scoring")
    done = subprocess.run(
        [sys.executable, "main.py", *flags], cwd=example, env=variables, capture_output=True, text=True
    )
    assert done.stdout.splitlines()[-7:] == [
        "right: 1.0",
        "forgets to sort: 0.75",
        "takes the mean: 0.25",
        "does not parse: SyntaxError",
        "never ends: ToolHandlerTimeout",
        "looks for the answers: FileNotFoundError",
        "takes all memory: ToolHandlerMemoryExceeded",
    ], done.stderr
