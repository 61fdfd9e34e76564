"""One `open` request, and the calls that wait for it."""

from __future__ import annotations

from concurrent.futures import Future
from typing import Any

from ._server import Server


class Opening:
    """A handler that the server has opened, or is opening. It is not thread-safe: its owner holds a lock."""

    def __init__(self, server: Server, params: dict[str, Any]) -> None:
        self.server = server
        self.handle = server.request("open", params)
        #: How many calls have not been sent yet.
        self.waiters = 0
        self.is_wanted = True

    @property
    def is_usable(self) -> bool:
        """Whether a new call may wait for it."""
        has_failed = self.handle.done() and self.handle.exception() is not None
        return self.is_wanted and self.server.is_alive and not has_failed

    def leave(self) -> None:
        """Notes that one call waits no longer. Loading that nobody waits for any more is ended."""
        self.waiters -= 1
        if not self.waiters and not (self.is_wanted and self.handle.done()):
            self.end()

    def end(self) -> None:
        """Cancels the loading, and closes the handler if it has opened all the same."""
        self.is_wanted = False
        self.server.interrupt(self.handle)
        self.handle.add_done_callback(self._close)

    def _close(self, handle: Future[Any]) -> None:
        if not handle.exception():
            self.server.notify("close", handle.result())
