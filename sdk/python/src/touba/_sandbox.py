"""`Sandbox`, which blocks. `_async_sandbox.py` has the same methods, to await."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from . import _cells, _commands
from ._cells import Tools
from ._commands import Command, Listener, Listeners, Spawned
from ._policy import SandboxOptions
from ._results import Cell, CommandResult, Entry
from ._session import READ_LIMIT, Session, StrPath
from ._steps import run

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack


class Sandbox:
    """A confined place that keeps its files, processes and variables until it is closed. Threads may share it.

    With no options it has a private working directory, a shell and this Python, but no data of the host's and no
    network. A method raises ToubaError once the sandbox has ended, as it does at one of its limits.
    """

    def __init__(self, **options: Unpack[SandboxOptions]) -> None:
        self._session = Session(options, "Sandbox")
        run(self._session.open())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def directory(self) -> str:
        """The working directory, as a path inside. Relative paths start there."""
        return str(self._session.opened.result()["directory"])

    def close(self) -> None:
        """Ends the sandbox. When this returns, none of its processes or private files exists."""
        run(self._session.close())

    def exec(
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
        """Runs a string in `sh`, or a program with its arguments. What it leaves in the background goes on."""
        params = _commands.command_params(command, cwd, env, timeout)
        return run(_commands.execute(self._session, params, stdin, Listeners(on_stdout, on_stderr)))

    def spawn(
        self,
        command: Command,
        *,
        cwd: StrPath | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        pty: bool | tuple[int, int] = False,
    ) -> Process:
        """Starts a command, and does not wait for it. `pty` gives it a terminal, and may be its rows and columns."""
        params = {**_commands.command_params(command, cwd, env, timeout), "pty": _commands.terminal(pty)}
        return Process(run(_commands.spawn(self._session, params)))

    def run_code(
        self,
        code: str,
        *,
        timeout: float | None = None,
        tools: Tools | None = None,
        on_stdout: Listener | None = None,
        on_stderr: Listener | None = None,
    ) -> Cell:
        """Runs Python with the variables of earlier cells. It can call the `tools`, which run here, unconfined."""
        return run(_cells.run_code(self._session, code, timeout, tools, Listeners(on_stdout, on_stderr)))

    def read(self, path: StrPath, *, limit: int = READ_LIMIT) -> bytes:
        """Gives a file's content. Like the methods below, it raises the OSError that the sandbox met."""
        content, _ = run(self._session.read(path, limit))
        return content

    def write(self, path: StrPath, data: str | bytes) -> None:
        """Writes a file, and makes the directories above it. Text is written in UTF-8."""
        run(self._session.write(path, data))

    def list(self, path: StrPath = ".") -> list[Entry]:
        """Gives what is in a directory, in the order of the names."""
        return run(self._session.list(path))

    def stat(self, path: StrPath) -> Entry:
        return run(self._session.stat(path))

    def mkdir(self, path: StrPath) -> None:
        """Makes a directory and those above it, unless it is there."""
        run(self._session.ask_about(path, "mkdir"))

    def remove(self, path: StrPath) -> None:
        """Removes a file, or a directory with all that it holds."""
        run(self._session.ask_about(path, "remove"))

    def publish(self, port: int, host_port: int = 0) -> int:
        """Makes a port inside reachable on 127.0.0.1, and gives its port there. By default, that is any free one."""
        return run(self._session.publish(port, host_port))

    def snapshot(self) -> str:
        """Saves all files, and gives an id for `restore` or for `Sandbox(snapshot=…)`. It outlasts this program."""
        return run(self._session.snapshot())

    def restore(self, snapshot: str) -> None:
        """Makes the files what they were in a snapshot. Processes and variables stay as they are."""
        run(self._session.ask("restore", {"snapshot": snapshot}))


class Process:
    """A command that `spawn` has started. To iterate over it is to `read` until it ends."""

    def __init__(self, spawned: Spawned) -> None:
        self._spawned = spawned
        #: Its id inside the sandbox, or 0 if its program could not be run.
        self.pid = spawned.pid

    def __iter__(self) -> Iterator[bytes]:
        while output := self.read():
            yield output

    def read(self, timeout: float | None = None) -> bytes:
        """Waits for more of its stdout and stderr. It gives b"" at their end, and raises TimeoutError."""
        return run(self._spawned.read(timeout))

    def write(self, data: str | bytes, *, end: bool = False) -> None:
        """Writes to its input. With `end`, that is then closed."""
        run(self._spawned.write(data, end))

    def signal(self, number: int) -> None:
        """Sends a signal to its process group, unless it has ended."""
        run(self._spawned.signal(number))

    def kill(self) -> None:
        """Kills it with its descendants, and returns once it has ended."""
        run(self._spawned.kill())

    def resize(self, rows: int, columns: int) -> None:
        """Changes the size of its terminal."""
        run(self._spawned.resize(rows, columns))

    def wait(self, timeout: float | None = None) -> CommandResult:
        """Waits for its end, and gives all that it printed. After a TimeoutError it is still running."""
        return run(self._spawned.wait(timeout))
