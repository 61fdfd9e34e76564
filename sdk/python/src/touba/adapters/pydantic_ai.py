"""A workspace for pydantic-ai: `agent.run(prompt, workspace=ToubaWorkspace())`."""

from __future__ import annotations

import math
import posixpath
import uuid
import weakref
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING

from pydantic_ai.workspaces import (
    CommandResult,
    FileEntry,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)

from .. import AsyncSandbox, Entry, ToubaError
from .._policy import SandboxOptions, policy_of

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

PROVIDER = "touba"
#: A sandbox lives in the process that opened it, so only there can a ref lead to it.
_by_id: weakref.WeakValueDictionary[str, AsyncSandbox] = weakref.WeakValueDictionary()
_REALPATH = ["realpath", "--canonicalize-missing", "--zero", "--"]


class ToubaWorkspace:
    """Opens a sandbox with these options at its first use, or attaches to the one that `ref` names."""

    def __init__(self, *, ref: WorkspaceRef | None = None, **options: Unpack[SandboxOptions]) -> None:
        limits = policy_of(options, SandboxOptions, "ToubaWorkspace")["sandbox"].get("limits", {})
        self._options: SandboxOptions = options if "max_output_bytes" in limits else {"max_output": "10M", **options}
        self._output_limit: int = limits.get("max_output_bytes", 10 * 2**20)
        self._ref = ref
        self._sandbox = _by_id.get(ref.id) if ref else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def close(self) -> None:
        """Ends the sandbox, for every workspace that is attached to it."""
        if self._sandbox and self._ref:
            _by_id.pop(self._ref.id, None)
            await self._sandbox.close()

    async def working_dir(self) -> str:
        async with self._box() as box:
            await box.stat("/")
            return box.directory

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if shell != isinstance(command, str):
            raise TypeError("a string needs shell=True, and a list of arguments needs shell=False")
        if timeout is not None and not (isinstance(timeout, (int, float)) and 0 < timeout < math.inf):
            raise ValueError("timeout must be a positive finite number or None")
        async with self._box() as box:
            done = await box.exec(command, env=env, timeout=timeout)
        if done.timed_out:
            raise WorkspaceTimeoutError(f"the command ran for over {timeout} s", stdout=done.stdout, stderr=done.stderr)
        if done.truncated:
            message = f"the command printed more than {self._output_limit} bytes"
            raise WorkspaceOutputLimitError(message, limit=self._output_limit, stdout=done.stdout, stderr=done.stderr)
        return CommandResult(exit_code=done.exit_code, stdout=done.stdout, stderr=done.stderr)

    async def read_bytes(self, path: str) -> bytes:
        async with self._box() as box:
            return await box.read(path)

    async def write_bytes(self, path: str, data: bytes) -> None:
        async with self._box() as box:
            await box.write(path, data)

    async def stat(self, path: str) -> FileEntry:
        async with self._box() as box:
            return _file_entry(path, await box.stat(path))

    async def list_dir(self, path: str) -> Sequence[FileEntry]:
        async with self._box() as box:
            return [_file_entry(posixpath.join(path, entry.name), entry) for entry in await box.list(path)]

    async def make_dir(self, path: str) -> None:
        async with self._box() as box:
            await box.mkdir(path)

    async def remove(self, path: str) -> None:
        async with self._box() as box:
            if f"{box.directory}/".startswith(posixpath.join(posixpath.normpath(path), "")):
                raise ValueError(f"{path} is the working directory, or lies above it")
            await box.remove(path)

    async def exists(self, path: str) -> bool:
        try:
            await self.stat(path)
        except OSError:
            return False
        return True

    async def realpath(self, path: str) -> str:
        done = await self.run([*_REALPATH, path])
        if done.exit_code != 0:
            raise OSError(done.stderr.strip())
        return done.stdout.removesuffix("\0")

    @asynccontextmanager
    async def _box(self) -> AsyncIterator[AsyncSandbox]:
        try:
            # Nothing is awaited before the ref is set, so that first uses which come together share one sandbox.
            if self._ref is None:
                self._sandbox = AsyncSandbox(**self._options)
                self._ref = WorkspaceRef(provider=PROVIDER, id=uuid.uuid4().hex)
                _by_id[self._ref.id] = self._sandbox
            if self._sandbox is None:
                raise WorkspaceUnavailableError("that sandbox has been closed, or belongs to another process")
            yield await self._sandbox
        except ToubaError as error:
            raise WorkspaceUnavailableError(str(error)) from error


def _file_entry(path: str, entry: Entry) -> FileEntry:
    return FileEntry(name=entry.name, path=path, is_dir=entry.is_dir, size=None if entry.is_dir else entry.size)
