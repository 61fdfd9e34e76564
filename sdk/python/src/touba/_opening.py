"""One `open` request, and the calls that wait for it."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from ._server import Server


class Opening:
    """Its owner keeps threads apart."""

    def __init__(self, server: Server, params: dict[str, Any]) -> None:
        self.server = server
        self.handle = server.request("open", params)
        #: Calls that have not been sent yet.
        self.waiters = 0
        self.is_wanted = True

    @property
    def is_usable(self) -> bool:
        return self.is_wanted and self.server.is_alive and not (self.handle.done() and self.handle.exception())

    def leave(self) -> None:
        """Loading that nobody waits for any more is ended."""
        self.waiters -= 1
        if not self.waiters and not (self.is_wanted and self.handle.done()):
            self.end()

    def end(self) -> None:
        self.is_wanted = False
        self.server.interrupt(self.handle)
        self.handle.add_done_callback(self._close)

    def _close(self, handle: Future[Any]) -> None:
        if not handle.exception():
            self.server.notify("close", handle.result())
