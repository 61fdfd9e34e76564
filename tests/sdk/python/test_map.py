"""`map` runs many calls at once, and gives their results in order."""

import asyncio
import contextlib
import contextvars
import datetime
import itertools
import os
from pathlib import Path

import batch
import pytest
import touba
from touba import _handler


@pytest.fixture(params=["none", "fork"])
def evaluate(request):
    os.mkdir("out")
    confined = touba.confine(batch.evaluate, rw=["out"], reuse=request.param)
    yield confined
    confined.close()


def test_items_run_side_by_side_and_come_back_in_order(evaluate):
    items = ["until('a', 'b') and 0", "touch('a') or until('b') and 1", "touch('b') or 2"]
    assert list(evaluate.map(items, workers=3)) == [0, 1, 2]


def test_every_core_is_used_by_default(evaluate):
    cores = range(_handler.usable_cores())
    assert all(evaluate.map(f"touch({core}) or until(*{cores})" for core in cores))


@pytest.mark.parametrize(("quota", "expected"), [("max 100000\n", 64), ("150000 100000\n", 2), (None, 64)])
def test_a_containers_quota_bounds_the_cores(monkeypatch, quota, expected):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64))
    monkeypatch.setattr(_handler, "CPU_QUOTA", "cpu.max")
    if quota:
        Path("cpu.max").write_text(quota)
    assert _handler.usable_cores() == expected


def test_no_more_than_the_workers_run_at_once(evaluate):
    item = "touch({0}) or time.sleep(0.05) or [len(set(os.listdir('out')) - {{'loads'}}), os.remove('out/{0}')][0]"
    assert max(evaluate.map(map(item.format, range(8)), workers=2)) <= 2


def test_the_others_get_ahead_of_a_slow_item(evaluate):
    assert next(evaluate.map(["until('last')", *"0" * 10, "touch('last')"], workers=2)) is True


def test_endless_items_are_taken_only_as_needed_and_leaving_ends_the_calls(evaluate, eventually):
    counter = itertools.count()
    lock = "__import__('fcntl').flock(os.open('out/lock', os.O_CREAT | os.O_RDWR), {})"
    slow = f"{lock.format(2)} or touch('locked') or time.sleep(600)"
    results = evaluate.map((["until('locked')", slow][min(n, 1)] for n in counter), workers=2)
    assert next(results) is True
    assert next(counter) <= 3
    results.close()
    assert evaluate(lock.format(2)) is None


def test_a_slow_item_holds_back_only_so_many():
    os.mkdir("out")
    taken = itertools.count()
    evaluate = touba.confine(batch.evaluate, rw=["out"], reuse="fork")
    first = "until(255) and not time.sleep(0.2) and len(os.listdir('out'))"
    assert next(evaluate.map((f"touch({n})" if n else first for n in taken), workers=2)) == 256
    assert next(taken) <= 257


def test_each_item_has_its_own_failure(evaluate):
    items = ["1", "1 / 0", "time.sleep(600)", object(), "os._exit(3)", "2"]
    one, failed, late, unsent, exited, two = evaluate.with_timeout(2).map(items, return_exceptions=True)
    assert (one, two, failed.class_, type(unsent)) == (1, 2, "ZeroDivisionError", TypeError)
    assert (late.code, exited.code) == ("ToolHandlerTimeout", "ToolHandlerNonZeroExit")

    results = evaluate.map(items)
    assert next(results) == 1
    with pytest.raises(touba.ToubaError, match="ZeroDivisionError"):
        next(results)
    assert list(results) == []


def test_what_is_not_an_items_fault_is_always_raised_in_its_turn(evaluate):
    results = evaluate.map((str(6 // n) for n in (1, 2, 0)), return_exceptions=True)
    assert [next(results), next(results)] == [6, 3]
    with pytest.raises(ZeroDivisionError):
        next(results)
    with pytest.raises(touba.ToubaError, match="HandlerSandboxPathInvalid"):
        next(touba.confine(batch.evaluate, read=["absent"]).map(["1"], return_exceptions=True))


def test_a_sandbox_that_is_refused_on_the_way_is_no_items_fault():
    os.mkdir("gone")

    def items():
        yield "1"
        os.rmdir("gone")
        yield "2"

    results = touba.confine(batch.evaluate, read=["gone"]).map(items(), workers=1, return_exceptions=True)
    assert next(results) == 1
    with pytest.raises(touba.ToubaError, match="HandlerSandboxPathInvalid"):
        next(results)


def test_a_longer_timeout_still_forks():
    forking = touba.confine(batch.evaluate, reuse="fork", timeout=2)
    assert len(set(forking.with_timeout(20).map(["hash('a')"] * 8, workers=2))) <= 4


def test_it_forks_only_when_asked_and_a_runaway_or_a_second_map_loads_nothing_again():
    os.mkdir("out")
    forking = touba.confine(batch.evaluate, rw=["out"], reuse="fork", timeout=2)
    items = ["1", "any(iter(int, 1))", "1", "os.abort()", *"1" * 10]
    for some in (items, items[2:]):
        assert list(forking.map(some, workers=2, return_exceptions=True))[-10:] == [1] * 10
    assert Path("out/loads").read_text() == "...."
    assert len(set(forking.map(["hash('a')"] * 6, workers=2))) <= 4
    assert len(set(touba.confine(batch.evaluate).map(["hash('a')"] * 6, workers=2))) == 6


def test_each_iterable_gives_one_argument_with_its_type():
    day = datetime.date(2026, 1, 1)
    assert list(touba.confine(batch.later).map(itertools.repeat(day), [0, 31])) == [day, datetime.date(2026, 2, 1)]
    assert list(touba.confine(batch.later).map([], [])) == []


def test_the_secrets_are_those_of_the_moment_when_map_is_called(monkeypatch):
    evaluate = touba.confine(batch.evaluate, secrets=["KEY"])
    monkeypatch.setenv("KEY", "first-key")
    results = evaluate.map(["len(os.environ['KEY'])"])
    monkeypatch.setenv("KEY", "the-second-key")
    assert list(results) == [9]


@pytest.mark.parametrize("workers, kind", [(0, ValueError), ("2", TypeError), (1.5, TypeError)])
def test_a_wrong_count_is_refused_at_once(workers, kind):
    with pytest.raises(kind, match="workers"):
        touba.confine(batch.evaluate).map([], workers=workers)


def test_no_item_pays_for_the_import():
    # Importing and an item each fit in the timeout, and the two together do not.
    Path("slow.py").write_text("import time\ntime.sleep(1.6)\ndef handle(n): return time.sleep(1.6) or n")
    slow = touba.confine("slow.py", pool=1).with_timeout(3)
    assert list(slow.map([1, 2], workers=1, return_exceptions=True)) == [1, 2]


def test_the_wrong_number_of_iterables_is_raised_at_once(evaluate):
    for mapping in (evaluate.map, evaluate.amap, touba.confine("absent.py").map):
        with pytest.raises(TypeError, match="an iterable for each argument"):
            mapping(["1"], ["2"], return_exceptions=True)


def test_amap_keeps_the_order_and_lets_its_items_wait_for_its_results(evaluate):
    async def main():
        has_two, results = asyncio.Event(), []

        async def items():
            yield "until('a') and 0"
            yield "touch('a') or 1 / 0"
            await has_two.wait()
            yield "2"
            raise KeyError

        with pytest.raises(KeyError):
            async for result in evaluate.amap(items(), workers=2, return_exceptions=True):
                results.append(getattr(result, "class_", result))
                if len(results) == 2:
                    has_two.set()
        with pytest.raises(touba.ToubaError, match="HandlerSandboxPathInvalid"):
            await anext(touba.confine(batch.evaluate, read=["absent"]).amap(["1"], return_exceptions=True))
        return results, [result async for result in evaluate.amap(map(str, range(9)))]

    assert asyncio.run(asyncio.wait_for(main(), 60)) == ([0, "ZeroDivisionError", 2], list(range(9)))


def test_cancelling_the_task_of_an_amap_ends_its_calls_and_takes_no_more_items(evaluate):
    counter = itertools.count()
    lock = "__import__('fcntl').flock(os.open('out/lock', os.O_CREAT | os.O_RDWR), 2)"
    items = (f"{lock} or touch('locked') or time.sleep(600)" for _ in counter)

    async def main():
        task = asyncio.ensure_future(anext(evaluate.amap(items, workers=2)))
        while not os.path.exists("out/locked"):
            await asyncio.sleep(0.01)
        task.cancel()
        return await evaluate.with_timeout(10).aio(lock)

    assert asyncio.run(asyncio.wait_for(main(), 60)) is None
    assert next(counter) == 2


def test_the_items_of_an_amap_share_one_context(evaluate):
    tenant = contextvars.ContextVar("tenant", default="0")

    async def items():
        tenant.set("7")
        for _ in range(3):
            yield tenant.get()

    async def main():
        return [result async for result in evaluate.amap(items())]

    assert asyncio.run(main()) == [7, 7, 7]


@pytest.mark.parametrize("further_wait", [0, 600])
def test_closing_an_amap_starts_no_item_that_comes_just_then(evaluate, further_wait):
    async def items():
        yield "1"
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(600)
        await asyncio.sleep(further_wait)
        yield "touch('late')"

    async def main():
        async with contextlib.aclosing(evaluate.amap(items(), workers=2)) as results:
            return await anext(results)

    assert asyncio.run(asyncio.wait_for(main(), 20)) == 1
    assert not os.path.exists("out/late")
