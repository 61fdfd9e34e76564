"""One lasting sandbox in the server, and its files. `_commands.py` and `_cells.py` have its other operations."""

from __future__ import annotations

import base64
import errno
import os
import sys
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

from ._errors import NetworkProblem, ToubaError
from ._policy import SandboxOptions, policy_of
from ._questions import Asker
from ._results import Entry
from ._secrets import current_secrets, given_in
from ._server import Server, server_in
from ._steps import Steps

T = TypeVar("T")
StrPath = str | os.PathLike[str]

#: How many bytes one request carries.
CHUNK_BYTES = 4 * 2**20
#: How large a file `read` takes unless it is told otherwise. A sandbox can claim a file of any size.
READ_LIMIT = 256 * 2**20
#: Other requests wait for these, so a full window must not hold them back.
URGENT = {"close", "resume", "signal", "kill"}


def as_bytes(data: str | bytes) -> bytes:
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def spelt(data: bytes) -> str:
    return base64.b64encode(data).decode()


class Session:
    """It begins to open when it is made, and closes when it is dropped."""

    def __init__(self, options: SandboxOptions, taker: str) -> None:
        policy = policy_of(options, SandboxOptions, taker)
        self.asker = Asker(options)
        params = {
            "policy": policy,
            "python": sys.executable,
            **current_secrets(policy, given_in(options)),
            **self.asker.params,
            "explain": bool(options.get("explain")),
            "snapshot": options.get("snapshot"),
        }
        if options.get("workspace") is not None:
            params["workspace"] = os.fspath(options["workspace"])
        self.server = server_in(os.getcwd())
        self.opened = self.server.request("sandbox.open", params)
        self._drop = weakref.finalize(self, _abandon, self.server, self.opened)

    def open(self) -> Steps[None]:
        yield self.opened

    def close(self) -> Steps[None]:
        try:
            yield from self.ask("close", {})
        except ToubaError:
            # It never opened, has been closed, or has died with its server.
            pass
        finally:
            self._drop()

    def request(self, method: str, params: dict[str, Any]) -> Future[Any]:
        """Call this only once the sandbox is open."""
        return self.server.request(f"sandbox.{method}", {"id": self.opened.result()["id"], **params}, method in URGENT)

    def notify(self, method: str, params: dict[str, Any]) -> None:
        self.server.notify(f"sandbox.{method}", {"id": self.opened.result()["id"], **params})

    def ask(self, method: str, params: dict[str, Any], undo: Callable[[Any], None] | None = None) -> Steps[Any]:
        """Makes one request. If the caller gives up on it, it is cancelled, and `undo` gets any result that it has."""
        if not self.opened.done():
            yield self.opened
        future = self.request(method, params)
        try:
            return (yield future)
        except BaseException:
            self.server.interrupt(future)
            if undo:
                future.add_done_callback(lambda done: None if done.exception() else undo(done.result()))
            raise

    def ask_about(self, path: StrPath, method: str, **params: Any) -> Steps[Any]:
        try:
            return (yield from self.ask(method, {"path": os.fspath(path), **params}))
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None

    def read(self, path: StrPath, limit: int) -> Steps[tuple[bytes, bool]]:
        """Gives a file's content, and whether a secret in it has been masked."""
        content, is_masked = bytearray(), False
        while True:
            chunk = yield from self.ask_about(path, "read", offset=len(content))
            content += base64.b64decode(chunk["data"])
            is_masked |= chunk["masked"]
            if max(chunk["size"], len(content)) > limit:
                raise OSError(errno.EFBIG, f"File is larger than the `limit` of {limit} bytes", os.fspath(path))
            if chunk["ended"]:
                return bytes(content), is_masked

    def write(self, path: StrPath, data: str | bytes) -> Steps[None]:
        content = as_bytes(data)
        for start in range(0, len(content) or 1, CHUNK_BYTES):
            yield from self.ask_about(path, "write", data=spelt(content[start : start + CHUNK_BYTES]), append=start > 0)

    def snapshot(self) -> Steps[str]:
        return str((yield from self.ask("snapshot", {}))["snapshot"])

    def publish(self, port: int, host_port: int) -> Steps[int]:
        return int((yield from self.ask("publish", {"port": port, "host_port": host_port}))["host_port"])

    def list(self, path: StrPath) -> Steps[list[Entry]]:
        return [_entry(**entry) for entry in (yield from self.ask_about(path, "list"))["entries"]]

    def stat(self, path: StrPath) -> Steps[Entry]:
        return _entry(**(yield from self.ask_about(path, "stat")))


def _entry(modified_ms: int, **fields: Any) -> Entry:
    return known_fields(Entry, {**fields, "modified": modified_ms / 1000})


def known_fields(kind: type[T], answer: dict[str, Any]) -> T:
    """Makes a result of an answer, to which a later server may have added."""
    answer = {**answer, "network_problems": NetworkProblem.all_in(answer)}
    return kind(**{name: answer[name] for name in kind.__annotations__})


def _abandon(server: Server, opened: Future[Any]) -> None:
    def close(done: Future[Any]) -> None:
        if not done.exception():
            server.notify("sandbox.close", {"id": done.result()["id"]})

    server.interrupt(opened)
    opened.add_done_callback(close)
