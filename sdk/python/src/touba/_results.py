"""What a lasting sandbox gives back. All of it comes from inside, and need not be true."""

from __future__ import annotations

import base64
from dataclasses import dataclass, field
from typing import Any

from ._errors import NetworkProblem


@dataclass(frozen=True)
class CommandResult:
    """How a command ended. One that fails is a result too."""

    #: As in a shell: 127 for a missing program, and 128 more than the number of a signal that killed it.
    exit_code: int
    signal: int | None
    stdout: str
    stderr: str
    timed_out: bool
    #: Whether the middle of either stream was cut out.
    truncated: bool
    #: The hosts that were refused or failed since the last result.
    network_problems: list[NetworkProblem] = field(default_factory=list, hash=False)


@dataclass(frozen=True)
class Entry:
    """A file or directory. All but `is_link` describe what a link leads to, if it leads anywhere."""

    name: str
    is_dir: bool
    is_link: bool
    size: int
    #: The bits of permission.
    mode: int
    #: In seconds since 1970.
    modified: float


@dataclass(frozen=True)
class CellError:
    """The exception that ended a cell."""

    name: str
    message: str
    traceback: str


@dataclass(frozen=True)
class Cell:
    """All that one `run_code` has given. A cell that fails is a result too."""

    #: The `repr` of the last expression, or None.
    text: str | None
    stdout: str
    stderr: str
    error: CellError | None
    #: Each value and figure that was shown, in its forms by their MIME types. An image is in Base64.
    results: list[dict[str, Any]] = field(repr=False)
    timed_out: bool
    #: Whether any of this was cut or left out for its size.
    truncated: bool
    #: Whether the variables of earlier cells are lost.
    restarted: bool
    #: The hosts that were refused or failed since the last result.
    network_problems: list[NetworkProblem] = field(default_factory=list, hash=False)

    @property
    def images(self) -> list[bytes]:
        """The PNGs among the results."""
        return [base64.b64decode(result["image/png"]) for result in self.results if "image/png" in result]
