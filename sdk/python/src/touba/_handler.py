"""A handler with its policy, which is opened in the server for the first call and kept for the next."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from ._opening import Opening
from ._questions import Asker
from ._secrets import current_secrets, given_in
from ._server import server_in


class Handler:
    """Threads and tasks may share it. `complete` gives the parameters of `open`, with what has to be read for them."""

    def __init__(
        self, params: dict[str, Any], options: Mapping[str, Any], complete: Callable[[dict[str, Any]], dict[str, Any]]
    ) -> None:
        self._asker = Asker(options)
        self._params = {**params, **self._asker.params}
        self._given_secrets = given_in(options)
        self._complete = complete
        self._directory = os.getcwd()
        self._opened: Opening | None = None
        self._lock = threading.Lock()

    def secrets(self) -> dict[str, Any]:
        return current_secrets(self._params["policy"], self._given_secrets)

    def call(self, params: dict[str, Any], secrets: dict[str, Any]) -> dict[str, Any]:
        """Gives the outcome of a call."""
        with self._open(secrets) as opened:
            future = opened.server.request("call", {**opened.handle.result(), **secrets, **params})
        try:
            outcome: dict[str, Any] = future.result()
            return outcome
        finally:
            future.cancel()

    async def call_async(self, params: dict[str, Any], secrets: dict[str, Any]) -> dict[str, Any]:
        import asyncio

        self._asker.note_loop()
        with self._open(secrets) as opened:
            # Other calls wait for the same opening, so cancelling this one must not cancel that.
            handle = await asyncio.shield(asyncio.wrap_future(opened.handle))
            future = opened.server.request("call", {**handle, **secrets, **params})
        outcome: dict[str, Any] = await asyncio.wrap_future(future)
        return outcome

    def close(self) -> None:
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
        with self._lock:
            opened = self._opened
            if not opened or not opened.is_usable:
                params = {**self._complete(self._params), **secrets}
                opened = self._opened = Opening(server_in(self._directory), params)
                weakref.finalize(self, opened.end)
            opened.waiters += 1
        try:
            yield opened
        finally:
            with self._lock:
                opened.leave()
