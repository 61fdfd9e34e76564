"""Lets `Sandbox` and `AsyncSandbox` share their logic.

Each operation is a generator. It yields a future that it wants the result of, or a function of the user's that it wants
called, and gets the result or the exception back. `run` drives it by blocking, and `run_async` by awaiting.
"""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, TypeVar

T = TypeVar("T")
Steps = Generator[Future[Any] | Callable[[], Any], Any, T]


def run(steps: Steps[T]) -> T:
    go_on: Callable[[Any], Any] = steps.send
    outcome: Any = None
    while True:
        try:
            step = go_on(outcome)
        except StopIteration as end:
            value: T = end.value
            return value
        try:
            go_on, outcome = steps.send, step.result() if isinstance(step, Future) else _completed(step())
        except BaseException as error:
            go_on, outcome = steps.throw, error


async def run_async(steps: Steps[T]) -> T:
    go_on: Callable[[Any], Any] = steps.send
    outcome: Any = None
    while True:
        try:
            step = go_on(outcome)
        except StopIteration as end:
            value: T = end.value
            return value
        try:
            result = _result_of(step) if isinstance(step, Future) else step()
            go_on, outcome = steps.send, await result if inspect.isawaitable(result) else result
        except BaseException as error:
            go_on, outcome = steps.throw, error


def _completed(value: Any) -> Any:
    """Lets a blocking caller give an async function as a tool."""
    if not inspect.isawaitable(value):
        return value
    import asyncio

    async def wait(awaitable: Awaitable[Any]) -> Any:
        return await awaitable

    return asyncio.run(wait(value))


async def _result_of(future: Future[Any]) -> Any:
    """Unlike `asyncio.wrap_future`, this leaves the future alone if it is cancelled, so that its answer still comes."""
    import asyncio

    loop, is_done = asyncio.get_running_loop(), asyncio.Event()

    def wake(_: object) -> None:
        # The loop may have been closed since.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(is_done.set)

    if not future.done():
        future.add_done_callback(wake)
        await is_done.wait()
    return future.result()
