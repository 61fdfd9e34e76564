"""Does what `_map` does, without blocking an event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from typing import Any

from ._map import AHEAD, result_of


async def in_order(
    iterables: tuple[Any, ...],
    call: Callable[[tuple[Any, ...]], Awaitable[Any]],
    finish: Callable[[Any], Any],
    workers: int,
    return_exceptions: bool,
) -> AsyncGenerator[Any, None]:
    """`call` gives an item's outcome, and cancelling it ends that. `finish` makes a result of the outcome."""
    taken: deque[asyncio.Future[Any]] = deque()
    running: set[asyncio.Future[Any]] = set()
    is_one_wanted, has_changed = asyncio.Event(), asyncio.Event()
    is_closed = False

    def on_end(task: asyncio.Future[Any]) -> None:
        running.discard(task)
        has_changed.set()

    async def take() -> None:
        sources = [aiter(it) if isinstance(it, AsyncIterable) else iter(it) for it in iterables]
        while await is_one_wanted.wait() and (arguments := await _next_of_each(sources)):
            # An iterable may absorb its cancellation, as `wait_for` does if an item comes just then.
            if is_closed:
                return
            task = asyncio.ensure_future(call(arguments))
            task.add_done_callback(on_end)
            taken.append(task)
            running.add(task)
            is_one_wanted.clear()
            has_changed.set()

    # The items may be slow to come, and must not hold back a result. One task takes all, so they share its context.
    taking = asyncio.ensure_future(take())
    taking.add_done_callback(on_end)
    try:
        while taken or not taking.done():
            if taken and taken[0].done():
                yield result_of(taken.popleft(), finish, return_exceptions)
                continue
            if len(running) < workers and len(taken) < workers * AHEAD:
                is_one_wanted.set()
            has_changed.clear()
            await has_changed.wait()
        # If an iterable has failed, its turn has come.
        taking.result()
    finally:
        is_closed = True
        # From the back, so that none starts in the place of one that is cancelled.
        unwanted = [taking, *reversed(taken)]
        for task in unwanted:
            task.cancel()
        # One that has absorbed its cancellation may wait for another item. It has a second to clean up.
        while not (await asyncio.wait([taking], timeout=1))[0]:
            taking.cancel()
        await asyncio.gather(*unwanted, return_exceptions=True)


async def _next_of_each(sources: list[Any]) -> tuple[Any, ...] | None:
    """Gives `None` once one of them has ended."""
    arguments = []
    for source in sources:
        try:
            arguments.append(await anext(source) if hasattr(source, "__anext__") else next(source))
        except (StopIteration, StopAsyncIteration):
            return None
    return tuple(arguments)
