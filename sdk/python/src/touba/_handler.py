"""A handler with its policy, which is opened in the server for the first call and kept for the next."""

from __future__ import annotations

import copy
import os
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from ._questions import Asker
from ._recipe import Recipe
from ._secrets import current_secrets, given_in

if TYPE_CHECKING:
    from concurrent.futures import Future

    from ._opening import Opening

#: Any server keeps this many sandboxes waiting for one handler, or else one for each core.
LARGEST_POOL = 64
CPU_QUOTA = "/sys/fs/cgroup/cpu.max"


def usable_cores() -> int:
    """A container often sees all of the host's cores, and has a quota of a few."""
    # Every sandbox of a confined function imports this module, and has no use for that one.
    import math

    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else 1
    try:
        with open(CPU_QUOTA, "rb") as file:
            quota, period = map(int, file.read().split())
    except (OSError, ValueError):
        # Without a quota, the file is absent or says "max".
        return cores
    return min(cores, math.ceil(quota / period))


async def _handle_of(opened: Opening) -> Any:
    """Other calls wait for the same opening, so cancelling this one must not cancel that."""
    import asyncio

    handle = asyncio.wrap_future(opened.handle)
    # If nobody waits any more, asyncio would otherwise warn of a failure that was not seen.
    handle.add_done_callback(lambda done: done.cancelled() or done.exception())
    return await asyncio.shield(handle)


class Handler:
    """Threads and tasks may share it."""

    def __init__(self, recipe: Recipe, options: Mapping[str, Any], directory: str) -> None:
        self.recipe = recipe
        #: Where its relative paths start.
        self.directory = directory
        self.asker = Asker(options)
        self._given_secrets = given_in(options)
        self._opened: Opening | None = None
        #: The same handler with the larger pool that a map has needed.
        self._larger: Handler | None = None
        self._lock = threading.Lock()

    def secrets(self) -> dict[str, Any]:
        return current_secrets(self.recipe.params["policy"], self._given_secrets)

    def start(self, params: dict[str, Any], secrets: dict[str, Any]) -> Future[Any]:
        """Gives the future outcome of a call. Cancelling that ends the call."""
        with self._open(secrets) as opened:
            return opened.server.request("call", {**opened.handle.result(), **secrets, **params})

    def call(self, params: dict[str, Any], secrets: dict[str, Any]) -> dict[str, Any]:
        """Gives the outcome of a call."""
        future = self.start(params, secrets)
        try:
            outcome: dict[str, Any] = future.result()
            return outcome
        finally:
            future.cancel()

    async def call_async(self, params: dict[str, Any], secrets: dict[str, Any]) -> dict[str, Any]:
        import asyncio

        self.asker.note_loop()
        with self._open(secrets) as opened:
            handle = await _handle_of(opened)
            future = opened.server.request("call", {**handle, **secrets, **params})
        outcome: dict[str, Any] = await asyncio.wrap_future(future)
        return outcome

    def open(self, secrets: dict[str, Any]) -> None:
        """Returns once the handler is open. Raises ToubaError if its policy is refused, or the host cannot confine."""
        with self._open(secrets) as opened:
            opened.handle.result()

    async def open_async(self, secrets: dict[str, Any]) -> None:
        self.asker.note_loop()
        with self._open(secrets) as opened:
            await _handle_of(opened)

    def for_workers(self, count: int, timeout_ms: int | None) -> Handler:
        """Gives a handler that keeps a sandbox for each worker. It is kept, so a later map loads nothing again."""
        params = self.recipe.params
        # A template is busy for a moment after its call, in which a worker can have another.
        default, more = (1, min(count, 2)) if params["reuse"] == "fork" else (2, 0)
        size = min(count + more, max(LARGEST_POOL, usable_cores()))
        if params["pool"] == 0 or (size <= (params["pool"] or default) and not timeout_ms):
            return self
        recipe = self.recipe.with_params(size, timeout_ms)
        with self._lock:
            kept = self._larger and self._larger.recipe.params
            if not self._larger or not kept or kept["pool"] < size or kept["policy"] != recipe.params["policy"]:
                larger = copy.copy(self)
                larger.recipe = recipe
                larger._opened, larger._larger, larger._lock = None, None, threading.Lock()
                self._larger = larger
            return self._larger

    def close(self) -> None:
        if self._larger:
            self._larger.close()
        with self._lock:
            opened = self._opened
            self._opened = None
            if not opened or not opened.is_usable:
                return
            opened.is_wanted = False
            if opened.waiters:
                return
        opened.server.request("close", opened.handle.result()).exception()

    @contextmanager
    def _open(self, secrets: dict[str, Any]) -> Iterator[Opening]:
        """Yields the open handler. It opens again after a refusal, whose cause may be gone, or the server's death."""
        # Every sandbox of a confined function imports this module, and has no use for these.
        from ._opening import Opening
        from ._server import server_in

        with self._lock:
            opened = self._opened
            if not opened or not opened.is_usable:
                params = {**self.recipe.params_here(), **self.asker.params, **secrets}
                opened = self._opened = Opening(server_in(self.directory), params)
                weakref.finalize(self, opened.end)
            opened.waiters += 1
        try:
            yield opened
        finally:
            with self._lock:
                opened.leave()
