"""Runs functions, commands and code confined by Touba, with nothing that is not named here.

`confine` gives a function that gets a fresh process on every call. A `Sandbox` lasts, and keeps its state.
"""

from typing import TYPE_CHECKING, Any

from ._confine import Confined, confine
from ._errors import Detail, NetworkProblem, Position, ToubaError
from ._run import Run
from ._secrets import Secret

if TYPE_CHECKING:
    from ._async_sandbox import AsyncProcess, AsyncSandbox
    from ._results import Cell, CellError, CommandResult, Entry
    from ._sandbox import Process, Sandbox

__all__ = [
    "AsyncProcess",
    "AsyncSandbox",
    "Cell",
    "CellError",
    "CommandResult",
    "Confined",
    "Detail",
    "Entry",
    "NetworkProblem",
    "Position",
    "Process",
    "Run",
    "Sandbox",
    "Secret",
    "ToubaError",
    "confine",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        """Imports the lasting sandbox when it is first used. A confined function's own process never needs it."""
        if name not in __all__:
            raise AttributeError(f"module 'touba' has no attribute {name!r}")
        from . import _async_sandbox, _results, _sandbox

        return next(vars(module)[name] for module in (_results, _sandbox, _async_sandbox) if name in vars(module))
