"""A sandbox for Inspect, which finds it by itself: `Task(…, sandbox="touba")`."""

from __future__ import annotations

import errno
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal, overload

from inspect_ai.util import (
    ExecResult,
    OutputLimitExceededError,
    SandboxEnvironment,
    SandboxEnvironmentLimits,
    SandboxUnavailableError,
    SandboxUserUnsupportedError,
    sandboxenv,
)
from pydantic import BaseModel

from .. import AsyncSandbox, ToubaError


class ToubaConfig(BaseModel, frozen=True, extra="allow"):
    """The options of a `Sandbox`, for `sandbox=SandboxEnvironmentSpec("touba", ToubaConfig(packages=[…]))`."""

    def __hash__(self) -> int:
        return hash(self.model_dump_json())


@sandboxenv(name="touba")
class ToubaSandboxEnvironment(SandboxEnvironment):
    """Each sample gets a sandbox of its own. A config that is a string names a JSON file of options."""

    def __init__(self, sandbox: AsyncSandbox) -> None:
        super().__init__()
        self._sandbox = sandbox

    @classmethod
    async def sample_init(
        cls, task_name: str, config: BaseModel | str | None, metadata: dict[str, str]
    ) -> dict[str, SandboxEnvironment]:
        options: dict[str, Any] = {"max_output": SandboxEnvironmentLimits.MAX_EXEC_OUTPUT_SIZE}
        if config is not None:
            options.update(json.loads(Path(config).read_bytes()) if isinstance(config, str) else config.model_dump())
        return {"default": cls(await AsyncSandbox(**options))}

    @classmethod
    async def sample_cleanup(
        cls,
        task_name: str,
        config: BaseModel | str | None,
        environments: dict[str, SandboxEnvironment],
        interrupted: bool,
    ) -> None:
        for environment in environments.values():
            await environment.as_type(cls)._sandbox.close()

    @classmethod
    def config_deserialize(cls, config: dict[str, Any]) -> BaseModel:
        return ToubaConfig(**config)

    @classmethod
    def default_concurrency(cls) -> int:
        return 64

    async def exec(
        self,
        cmd: list[str],
        input: str | bytes | None = None,
        cwd: str | None = None,
        env: dict[str, str] | None = None,
        user: str | None = None,
        timeout: int | None = None,
        timeout_retry: bool = True,
        concurrency: bool = True,
    ) -> ExecResult[str]:
        with _as(user):
            done = await self._sandbox.exec(cmd, stdin=input or b"", cwd=cwd, env=env, timeout=timeout)
        if done.timed_out:
            raise TimeoutError(f"the command ran for over {timeout} s")
        if done.exit_code == 126 and done.stderr == f"{cmd[0]}: permission denied\n":
            raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), cmd[0])
        return ExecResult(done.exit_code == 0, done.exit_code, done.stdout, done.stderr)

    async def write_file(self, file: str, contents: str | bytes, *, user: str | None = None) -> None:
        with _as(user):
            await self._sandbox.write(file, contents)

    @overload
    async def read_file(self, file: str, text: Literal[True] = True, *, user: str | None = None) -> str: ...
    @overload
    async def read_file(self, file: str, text: Literal[False], *, user: str | None = None) -> bytes: ...
    async def read_file(self, file: str, text: bool = True, *, user: str | None = None) -> str | bytes:
        try:
            with _as(user):
                content = await self._sandbox.read(file, limit=SandboxEnvironmentLimits.MAX_READ_FILE_SIZE)
        except OSError as error:
            if error.errno == errno.EFBIG:
                raise OutputLimitExceededError(SandboxEnvironmentLimits.MAX_READ_FILE_SIZE_STR, None) from None
            raise
        return content.decode() if text else content


@contextmanager
def _as(user: str | None) -> Iterator[None]:
    """Refuses another account than the sandbox's one, and words the end of the sandbox as Inspect does."""
    if user not in (None, "touba"):
        raise SandboxUserUnsupportedError(f"a sandbox of Touba's has one account, and cannot act as {user}")
    try:
        yield
    except ToubaError as error:
        raise SandboxUnavailableError(str(error)) from error
