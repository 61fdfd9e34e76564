"""A backend for deepagents: `create_deep_agent(model, backend=ToubaBackend(box))`."""

from __future__ import annotations

import uuid

from deepagents.backends.protocol import ExecuteResponse, FileDownloadResponse, FileOperationError, FileUploadResponse
from deepagents.backends.sandbox import BaseSandbox

from .. import Sandbox

_ERRORS: dict[type, FileOperationError] = {
    FileNotFoundError: "file_not_found",
    PermissionError: "permission_denied",
    IsADirectoryError: "is_directory",
}


class ToubaBackend(BaseSandbox):
    """Gives an agent a sandbox's shell and files. `timeout` is that of a command for which the model names none."""

    def __init__(self, sandbox: Sandbox, *, timeout: float = 120) -> None:
        self._sandbox = sandbox
        self._timeout = timeout
        self._id = f"touba-{uuid.uuid4().hex}"

    @property
    def id(self) -> str:
        return self._id

    def execute(self, command: str, *, timeout: int | None = None) -> ExecuteResponse:
        # To deepagents, 0 means no timeout.
        seconds = self._timeout if timeout is None else timeout or None
        # One pipe keeps the two streams in order.
        done = self._sandbox.exec(f"exec 2>&1; {command}", timeout=seconds)
        output = done.stdout + done.stderr
        if done.timed_out:
            return ExecuteResponse(f"{output}\nThe command was stopped after {seconds} s.", 124, done.truncated)
        return ExecuteResponse(output, done.exit_code, done.truncated)

    def upload_files(self, files: list[tuple[str, bytes]]) -> list[FileUploadResponse]:
        return [self._upload(path, content) for path, content in files]

    def download_files(self, paths: list[str]) -> list[FileDownloadResponse]:
        return [self._download(path) for path in paths]

    def _upload(self, path: str, content: bytes) -> FileUploadResponse:
        try:
            self._sandbox.write(_absolute(path), content)
        except (OSError, ValueError) as error:
            return FileUploadResponse(path=path, error=_code_of(error))
        return FileUploadResponse(path=path, error=None)

    def _download(self, path: str) -> FileDownloadResponse:
        try:
            return FileDownloadResponse(path=path, content=self._sandbox.read(_absolute(path)), error=None)
        except (OSError, ValueError) as error:
            return FileDownloadResponse(path=path, content=None, error=_code_of(error))


def _absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError(path)
    return path


def _code_of(error: Exception) -> str:
    """Gives deepagents' code for an error or, where it has none, the words that tell a model what is wrong."""
    if isinstance(error, (ValueError, NotADirectoryError)):
        return "invalid_path"
    return _ERRORS.get(type(error), str(error))
