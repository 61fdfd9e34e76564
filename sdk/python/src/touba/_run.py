from __future__ import annotations

from typing import Any, Protocol


class Run(Protocol):
    """What a run's entry is given."""

    #: The run's input. Under the hardened profile, it is a reference to that.
    input: Any

    def call(self, ref: str, input: Any = ...) -> Any:
        """Calls a binding. Gives its result or, inside an event loop, an awaitable. Raises ToubaError."""
