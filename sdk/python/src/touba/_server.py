"""A connection to `touba serve`. The server ends, with all its sandboxes, when this process does."""

from __future__ import annotations

import functools
import itertools
import json
import os
import queue
import re
import subprocess
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from . import _questions
from ._errors import ToubaError
from ._program import environment, find_command
from ._window import Window

MAX_LINE_BYTES = 32 * 2**20

_servers: dict[str, Server] = {}
_lock = threading.Lock()


def server_in(directory: str) -> Server:
    """The server for a working directory. It is started if there is none, or if it has died."""
    if sys.platform != "linux":
        message = f"Touba cannot confine on {sys.platform}"
        hint = "Use Linux, or a virtual machine with it."
        raise ToubaError({"code": "HandlerSandboxUnsupportedPlatform", "message": message, "hint": hint})
    with _lock:
        if directory not in _servers or not _servers[directory].is_alive:
            _servers[directory] = Server(directory)
        return _servers[directory]


def _forget_parents_servers() -> None:
    global _lock
    _lock = threading.Lock()
    for server in _servers.values():
        server.abandon()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_servers)


class Server:
    """One `touba serve` process, with a thread that writes its requests and one that reads its answers."""

    def __init__(self, directory: str) -> None:
        command = find_command()
        pipe = subprocess.PIPE
        try:
            # In a session of its own, Ctrl-C reaches only the caller, which cancels its call.
            self._process = subprocess.Popen(
                [command, "serve"],
                stdin=pipe,
                stdout=pipe,
                cwd=directory,
                env=environment(),
                start_new_session=True,
                bufsize=0,
            )
        except OSError as error:
            hint = "Put touba on PATH, or set TOUBA_COMMAND to its path."
            message = f"cannot start {command}: {error.strerror}"
            raise ToubaError({"code": "HandlerSandboxUnavailable", "message": message, "hint": hint}) from None
        assert self._process.stdin and self._process.stdout
        self._input = self._process.stdin
        self._output = self._process.stdout
        self.is_alive = True
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        # A thread writes, so that neither Ctrl-C nor a full pipe can leave half a line or hold up an event loop.
        self._outbox: queue.SimpleQueue[Callable[[], bytes] | None] = queue.SimpleQueue()
        self._window = Window()
        for work in (self._read, self._write):
            threading.Thread(target=work, name="touba", daemon=True).start()

    def request(self, method: str, params: dict[str, Any], is_urgent: bool = False) -> Future[Any]:
        """Sends a request. Cancelling the future that is returned cancels the request.

        An urgent one is never held back. It is one that others wait for, such as the reply to a cell's call of a tool.
        """
        number = next(self._numbers)
        future: Future[Any] = Future()
        line = _line({"id": number, "method": method, "params": params})
        self._pending[number] = future

        def pass_on_cancellation(done: Future[Any]) -> None:
            if done.cancelled():
                self._outbox.put(lambda: self._cancel(number))

        future.add_done_callback(pass_on_cancellation)
        self._outbox.put(lambda: line if is_urgent else self._window.add(number, line))
        if not self.is_alive:
            self._lose_all()
        return future

    def interrupt(self, future: Future[Any]) -> None:
        """Asks the server to cancel a request, whose future still gets the answer."""
        for number, known in list(self._pending.items()):
            if known is future:
                self._outbox.put(functools.partial(self._cancel, number))

    def notify(self, method: str, params: dict[str, Any]) -> None:
        """Sends a request that gets no answer."""
        self._outbox.put(lambda: _line({"method": method, "params": params}))

    def abandon(self) -> None:
        """Lets go of the server in a forked child. While that held its input open, it would outlive the parent."""
        self.is_alive = False
        self._input.close()

    def _cancel(self, number: int) -> bytes:
        if self._window.withdraw(number):
            self._settle({"id": number, "error": {"data": {"code": "ToolHandlerCancelled"}}})
            return b""
        return _line({"method": "cancel", "params": {"request": number}})

    def _write(self) -> None:
        # If the server has gone, its reader fails what is pending.
        with suppress(BrokenPipeError), self._input:
            while step := self._outbox.get():
                rest = memoryview(step())
                while rest:
                    rest = rest[self._input.write(rest) :]

    def _read(self) -> None:
        try:
            with open(self._output.fileno(), "rb", closefd=False) as lines:
                for line in lines:
                    message = _decode(line)
                    if message.get("method") == "question":
                        _questions.put(message["params"], functools.partial(self.notify, "answer"))
                    else:
                        self._settle(message)
        finally:
            self.is_alive = False
            self._lose_all()
            self._outbox.put(None)
            self._process.wait()

    def _settle(self, response: dict[str, Any]) -> None:
        number = response["id"]
        self._outbox.put(lambda: self._window.release(number))
        future = self._pending.pop(number, None)
        if not future or not future.set_running_or_notify_cancel():
            return
        if "result" in response:
            future.set_result(response["result"])
        elif errno := response["error"].get("data", {}).get("errno"):
            future.set_exception(OSError(errno, os.strerror(errno)))
        elif "data" in response["error"]:
            future.set_exception(ToubaError(response["error"]["data"]))
        else:
            future.set_exception(ValueError(response["error"]["message"]))

    def _lose_all(self) -> None:
        for number in list(self._pending):
            self._settle({"id": number, "error": {"data": {"code": "ToolHandlerLost"}}})


def _line(message: dict[str, Any]) -> bytes:
    text = json.dumps({"jsonrpc": "2.0", **message}, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    # UTF-8 cannot hold a lone surrogate. Python's escape for one is also JSON's.
    line = text.encode(errors="backslashreplace") + b"\n"
    if len(line) > MAX_LINE_BYTES:
        raise ToubaError({"code": "ToolHandlerPayloadTooLarge"})
    return line


def _decode(line: bytes) -> Any:
    """Reads an answer. One that Python will not decode, such as a huge integer, fails its own call and no other."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        number = re.match(rb'{"jsonrpc":"2.0","id":(\d+),', line)
        return {"id": number and int(number[1]), "error": {"data": {"code": "ToolHandlerInvalidResponse"}}}
