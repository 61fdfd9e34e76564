"""`AsyncSandbox`, for asyncio. `_sandbox.py` describes each method."""

from __future__ import annotations

from collections.abc import AsyncIterator, Generator, Mapping
from typing import TYPE_CHECKING, Any

from . import _cells, _commands
from ._cells import Tools
from ._commands import Command, Listener, Listeners, Spawned
from ._policy import SandboxOptions
from ._results import Cell, CommandResult, Entry
from ._session import READ_LIMIT, Session, StrPath
from ._steps import run_async

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class AsyncSandbox:
    """A `Sandbox` whose methods are awaited. Cancelling one ends its command, or interrupts its cell.

    Open it with `async with AsyncSandbox() as box`, or with `box = await AsyncSandbox()`.
    """

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self._session = Session(options, "AsyncSandbox")

    async def __aenter__(self) -> Self:
        self._session.asker.note_loop()
        await run_async(self._session.open())
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self.__aenter__().__await__()

    @property
    def directory(self) -> str:
        return str(self._session.opened.result()["directory"])

    async def close(self) -> None:
        await run_async(self._session.close())

    async def exec(
        self,
        command: Command,
        *,
        stdin: str | bytes = b"",
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> CommandResult:
        params = _commands.command_params(command, cwd, env, timeout)
        return await run_async(_commands.execute(self._session, params, stdin, Listeners(on_stdout, on_stderr)))

    async def spawn(
        self,
        command: Command,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        pty: bool | tuple[int, int] = False,
    ) -> AsyncProcess:
        params = {**_commands.command_params(command, cwd, env, timeout), "pty": _commands.terminal(pty)}
        return AsyncProcess(await run_async(_commands.spawn(self._session, params)))

    async def run_code(
        self,
        code: str,
        *,
        timeout: float | None = None,
        tools: Tools | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> Cell:
        return await run_async(_cells.run_code(self._session, code, timeout, tools, Listeners(on_stdout, on_stderr)))

    async def read(self, path: StrPath, *, limit: int = READ_LIMIT) -> bytes:
        content, _ = await run_async(self._session.read(path, limit))
        return content

    async def write(self, path: StrPath, data: str | bytes) -> None:
        await run_async(self._session.write(path, data))

    async def list(self, path: StrPath = ".") -> list[Entry]:
        return await run_async(self._session.list(path))

    async def stat(self, path: StrPath) -> Entry:
        return await run_async(self._session.stat(path))

    async def mkdir(self, path: StrPath) -> None:
        await run_async(self._session.ask_about(path, "mkdir"))

    async def remove(self, path: StrPath) -> None:
        await run_async(self._session.ask_about(path, "remove"))

    async def publish(self, port: int, host_port: int = 0) -> int:
        return await run_async(self._session.publish(port, host_port))

    async def snapshot(self) -> str:
        return await run_async(self._session.snapshot())

    async def restore(self, snapshot: str) -> None:
        await run_async(self._session.ask("restore", {"snapshot": snapshot}))


class AsyncProcess:
    """A command that `spawn` has started. To iterate over it is to `read` until it ends."""

    def __init__(self, spawned: Spawned) -> None:
        self._spawned = spawned
        #: Its id inside the sandbox, or 0 if its program could not be run.
        self.pid = spawned.pid

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while output := await self.read():
            yield output

    async def read(self, timeout: float | None = None) -> bytes:
        return await run_async(self._spawned.read(timeout))

    async def write(self, data: str | bytes, *, end: bool = False) -> None:
        await run_async(self._spawned.write(data, end))

    async def signal(self, number: int) -> None:
        await run_async(self._spawned.signal(number))

    async def kill(self) -> None:
        await run_async(self._spawned.kill())

    async def resize(self, rows: int, columns: int) -> None:
        await run_async(self._spawned.resize(rows, columns))

    async def wait(self, timeout: float | None = None) -> CommandResult:
        return await run_async(self._spawned.wait(timeout))
