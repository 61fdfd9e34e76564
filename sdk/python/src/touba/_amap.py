"""Does what `_map` does, without blocking an event loop."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Awaitable, Callable
from contextlib import aclosing
from typing import Any

from ._map import AHEAD, NotTheItemsFault, result_of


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
    # The items may be slow to come, and must not hold back a result. So a task takes each.
    taking: asyncio.Future[Any] | None = None
    has_more = True
    async with aclosing(_arguments_from(iterables)) as items:
        try:
            while has_more or taken:
                if taken and taken[0].done():
                    yield result_of(taken.popleft(), finish, return_exceptions)
                    continue
                running = {task for task in running if not task.done()}
                if has_more and not taking and len(running) < workers and len(taken) < workers * AHEAD:
                    taking = asyncio.ensure_future(anext(items, None))
                await asyncio.wait({*running, taking} if taking else running, return_when=asyncio.FIRST_COMPLETED)
                if not taking or not taking.done():
                    continue
                if taking.exception():
                    # It is raised when its turn comes.
                    taken.append(taking)
                    has_more = False
                elif taking.result() is None:
                    has_more = False
                else:
                    taken.append(asyncio.ensure_future(call(taking.result())))
                    running.add(taken[-1])
                taking = None
        finally:
            # From the back, so that none starts in the place of one that is cancelled.
            unwanted = [*([taking] if taking else []), *reversed(taken)]
            for task in unwanted:
                task.cancel()
            await asyncio.gather(*unwanted, return_exceptions=True)


async def _arguments_from(iterables: tuple[Any, ...]) -> AsyncGenerator[tuple[Any, ...], None]:
    """Zips iterables, each of which may be async."""
    try:
        sources: list[Any] = [aiter(it) if isinstance(it, AsyncIterable) else iter(it) for it in iterables]
        while True:
            arguments = []
            for source in sources:
                arguments.append(await anext(source) if hasattr(source, "__anext__") else next(source))
            yield tuple(arguments)
    except (StopIteration, StopAsyncIteration):
        return
    except Exception as error:
        raise NotTheItemsFault(error) from None
