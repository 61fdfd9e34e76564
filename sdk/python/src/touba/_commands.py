"""The commands of a lasting sandbox."""

from __future__ import annotations

import base64
import codecs
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any

from ._policy import milliseconds
from ._results import CommandResult
from ._session import CHUNK_BYTES, Session, StrPath, as_bytes, known_fields, spelt
from ._steps import Steps

#: A string for `sh`, or a program with its arguments.
Command = str | Sequence[StrPath]
#: A function that is given text as it is printed.
Listener = Callable[[str], object]


def timeout_ms(seconds: float | None) -> int | None:
    return None if seconds is None else milliseconds("timeout", seconds)


def command_params(
    command: Command, cwd: StrPath | None, env: Mapping[str, str] | None, timeout: float | None
) -> dict[str, Any]:
    return {
        "command": command if isinstance(command, str) else [os.fspath(word) for word in command],
        "cwd": None if cwd is None else os.fspath(cwd),
        "env": dict(env or {}),
        "timeout_ms": timeout_ms(timeout),
    }


def terminal(size: bool | tuple[int, int]) -> dict[str, int] | None:
    rows, columns = size if isinstance(size, tuple) else (24, 80)
    return {"rows": rows, "columns": columns} if size else None


class Listeners:
    """Passes streamed output on as text. A character may be split between two parts."""

    def __init__(self, on_stdout: Listener | None, on_stderr: Listener | None) -> None:
        given = {"stdout": on_stdout, "stderr": on_stderr}
        decoder = codecs.getincrementaldecoder("utf-8")
        self.streams = [(name, listener, decoder("replace")) for name, listener in given.items() if listener]

    def tell(self, output: dict[str, Any], is_last: bool) -> Steps[None]:
        for name, listener, decoder in self.streams:
            if text := decoder.decode(base64.b64decode(output[name]), is_last):
                yield functools.partial(listener, text)


class Spawned:
    """A process that has been started. It keeps its sandbox open."""

    def __init__(self, session: Session, answer: dict[str, Any]) -> None:
        self.session = session
        self.pid: int = answer["pid"]
        self.handle = {"process": answer["process"]}
        self.result: CommandResult | None = None

    def write(self, data: str | bytes, end: bool) -> Steps[None]:
        content = as_bytes(data)
        for start in range(0, len(content) or 1, CHUNK_BYTES):
            yield from self.session.ask("input", self._input(content, start, end))

    def feed(self, content: bytes, start: int = 0) -> None:
        """Writes all of its input in the background. It need not read that, so an error only ends the writing."""

        def go_on(written: Future[Any]) -> None:
            if not written.exception() and start + CHUNK_BYTES < len(content):
                self.feed(content, start + CHUNK_BYTES)

        self.session.request("input", self._input(content, start, True)).add_done_callback(go_on)

    def read(self, timeout: float | None) -> Steps[bytes]:
        output = yield from self._unless_forgotten("output", timeout_ms=timeout_ms(timeout))
        return base64.b64decode(output["stdout"]) + base64.b64decode(output["stderr"]) if output else b""

    def signal(self, number: int) -> Steps[None]:
        yield from self._unless_forgotten("signal", signal=number)

    def kill(self) -> Steps[None]:
        yield from self._unless_forgotten("kill")

    def resize(self, rows: int, columns: int) -> Steps[None]:
        yield from self._unless_forgotten("resize", pty=terminal((rows, columns)))

    def wait(self, timeout: float | None) -> Steps[CommandResult]:
        if self.result is None:
            answer = yield from self.session.ask("wait", {**self.handle, "timeout_ms": timeout_ms(timeout)})
            self.result = known_fields(CommandResult, answer)
        return self.result

    def _input(self, content: bytes, start: int, end: bool) -> dict[str, Any]:
        stop = start + CHUNK_BYTES
        return {**self.handle, "data": spelt(content[start:stop]), "end": end and stop >= len(content)}

    def _unless_forgotten(self, method: str, **params: Any) -> Steps[Any]:
        """The server forgets a process some time after its end."""
        try:
            return (yield from self.session.ask(method, {**self.handle, **params}))
        except ProcessLookupError:
            return None


def spawn(session: Session, params: dict[str, Any]) -> Steps[Spawned]:
    def kill(answer: dict[str, Any]) -> None:
        session.notify("kill", {"process": answer["process"]})

    return Spawned(session, (yield from _starting(session, "spawn", params, kill)))


def execute(session: Session, params: dict[str, Any], stdin: str | bytes, listeners: Listeners) -> Steps[CommandResult]:
    content = as_bytes(stdin)
    if not listeners.streams and len(content) <= CHUNK_BYTES:
        return known_fields(CommandResult, (yield from _starting(session, "exec", {**params, "stdin": spelt(content)})))

    process = yield from spawn(session, {**params, "stream": bool(listeners.streams)})
    try:
        process.feed(content)
        has_ended = not listeners.streams
        while not has_ended:
            output = yield from session.ask("output", process.handle)
            has_ended = output["ended"]
            yield from listeners.tell(output, has_ended)
        return (yield from process.wait(None))
    except BaseException:
        session.notify("kill", process.handle)
        raise


def _starting(
    session: Session, method: str, params: dict[str, Any], undo: Callable[[Any], None] | None = None
) -> Steps[Any]:
    """A program that cannot be run is a result. So an OSError is about the directory, if there is one."""
    try:
        return (yield from session.ask(method, params, undo))
    except OSError as error:
        raise OSError(error.errno, error.strerror, params["cwd"]) from None
