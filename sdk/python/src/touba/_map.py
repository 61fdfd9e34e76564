"""Runs many calls at once, and gives their results in order."""

from __future__ import annotations

import inspect
import operator
import queue
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import asyncio

#: For each worker, how many items may be taken and not yet given back. So far the others get ahead of a slow one.
AHEAD = 128


class NotTheItemsFault(Exception):
    """Carries an error that ends the whole map, since it says nothing about the item that met it."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


def is_refusal(outcome: dict[str, Any]) -> bool:
    """Whether a call's sandbox was refused, so that the function never saw its item."""
    return not outcome["ok"] and outcome["error"]["code"].startswith("HandlerSandbox")


def checked_count(name: str, count: int, least: int) -> int:
    if isinstance(count, bool) or not hasattr(count, "__index__"):
        raise TypeError(f"{name} takes a whole number")
    if count < least:
        raise ValueError(f"{name} must be at least {least}")
    return operator.index(count)


def check_iterables(function: Callable[..., Any] | None, iterables: tuple[Any, ...]) -> None:
    """Checks that there is one for each argument. A handler that is named by its file has one argument."""
    try:
        inspect.signature(function or (lambda _: None)).bind(*iterables)
        fits = bool(iterables)
    except TypeError:
        fits = False
    if not fits:
        raise TypeError("map() takes an iterable for each argument of the function")


def in_order(
    items: Iterator[tuple[Any, ...]],
    start: Callable[[tuple[Any, ...]], Future[Any]],
    finish: Callable[[Any], Any],
    workers: int,
    return_exceptions: bool,
) -> Generator[Any, None, None]:
    """`start` begins an item's call, and cancelling its future ends that. `finish` makes a result of the outcome.

    Items are taken only while the caller waits for a result, so one that stops asking holds the work back.
    """
    taken: deque[Future[Any]] = deque()
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()
    running, has_more = 0, True
    try:
        while True:
            while has_more and running < workers and len(taken) < workers * AHEAD:
                call, has_more = _start_next(items, start)
                if call:
                    taken.append(call)
                    running += 1
                    call.add_done_callback(ended.put)
                    # The items may be slow to come, and must not hold back a result.
                    if taken[0].done():
                        break
            if not taken:
                return
            if not taken[0].done():
                ended.get()
                running -= 1
            while taken and taken[0].done():
                yield result_of(taken.popleft(), finish, return_exceptions)
            while not ended.empty():
                ended.get()
                running -= 1
            if not taken:
                # A future is done a moment before it says so.
                for _ in range(running):
                    ended.get()
                running = 0
    finally:
        # From the back, so that none starts in the place of one that is cancelled.
        for call in reversed(taken):
            call.cancel()


def _start_next(
    items: Iterator[tuple[Any, ...]], start: Callable[[tuple[Any, ...]], Future[Any]]
) -> tuple[Future[Any] | None, bool]:
    """Gives the next item's call, and whether more may follow. An error waits in the future until its turn comes."""
    try:
        arguments = next(items)
    except StopIteration:
        return None, False
    except Exception as error:
        return _failed(NotTheItemsFault(error)), False
    try:
        return start(arguments), True
    except Exception as error:
        return _failed(error), not isinstance(error, NotTheItemsFault)


def _failed(error: Exception) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_exception(error)
    return future


def result_of(call: Future[Any] | asyncio.Future[Any], finish: Callable[[Any], Any], return_exceptions: bool) -> Any:
    try:
        return finish(call.result())
    except NotTheItemsFault as ending:
        error = ending.error
    except Exception as failure:
        if return_exceptions:
            return failure
        raise
    raise error
