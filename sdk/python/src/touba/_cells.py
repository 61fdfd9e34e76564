"""The cells of a lasting sandbox, and their calls of the host's tools."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Mapping
from typing import Any

from ._commands import Listeners, timeout_ms
from ._results import Cell, CellError
from ._server import MAX_LINE_BYTES
from ._session import Session, known_fields
from ._steps import Steps

Tools = Mapping[str, Callable[..., Any]]

#: How much of a tool's exception the cell is told.
MAX_MESSAGE_CHARACTERS = 16 * 2**10


def run_code(
    session: Session, code: str, timeout: float | None, tools: Tools | None, listeners: Listeners
) -> Steps[Cell]:
    tools = _checked(tools or {})

    def interrupt(step: dict[str, Any]) -> None:
        if "cell" in step:
            session.notify("interrupt", {"cell": step["cell"]})

    params = {"code": code, "timeout_ms": timeout_ms(timeout), "tools": list(tools), "stream": bool(listeners.streams)}
    step = yield from session.ask("run_code", params, interrupt)
    try:
        while True:
            if "output" in step:
                yield from listeners.tell(step["output"], "result" in step)
            if "result" in step:
                error = step["result"]["error"]
                return known_fields(Cell, {**step["result"], "error": error and known_fields(CellError, error)})
            reply = (yield from _call(tools, step["call"])) if "call" in step else None
            step = yield from session.ask("resume", {"cell": step["cell"], "reply": reply}, interrupt)
    except BaseException:
        interrupt(step)
        raise


def _checked(tools: Tools) -> dict[str, Callable[..., Any]]:
    if not isinstance(tools, Mapping):
        raise TypeError('tools takes a mapping from names to functions: write tools={"name": function}')
    for name, tool in tools.items():
        if not isinstance(name, str) or not name.isidentifier() or not callable(tool):
            raise TypeError(f"the tool {name!r} must be a function, under a name that Python code can use")
    return dict(tools)


def _call(tools: Tools, call: dict[str, Any]) -> Steps[dict[str, Any]]:
    """Calls a tool, and gives the reply for the cell. Of an exception that has the name and the message."""
    try:
        value = yield functools.partial(tools[call["name"]], *call["args"], **call["kwargs"])
        if len(json.dumps(value, allow_nan=False)) > MAX_LINE_BYTES - 1024:
            raise ValueError("the tool's result is too large")
    except Exception as error:
        message = str(error)[:MAX_MESSAGE_CHARACTERS].encode(errors="replace").decode()
        return {"error": {"name": type(error).__name__, "message": message}}
    return {"value": value}
