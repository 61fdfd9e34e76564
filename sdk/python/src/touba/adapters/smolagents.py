"""An executor for smolagents: `CodeAgent(tools, model, executor=ToubaExecutor(box))`."""

from __future__ import annotations

import json
from collections.abc import Callable
from typing import Any

from smolagents.local_python_executor import (  # type: ignore[import-untyped]
    CodeOutput,
    InterpreterError,
    PythonExecutor,
)

from .. import Sandbox

#: `final_answer` ends the cell by an exception that `except Exception` does not catch.
_FINAL_ANSWER = """
def final_answer(*args, **kwargs):
    import json
    def plain(value):
        if hasattr(value, "tolist"):
            return value.tolist()
        raise TypeError(f"the answer holds a {type(value).__name__}: give JSON values, or save it and give the path")
    args, kwargs = json.loads(json.dumps([args, kwargs], default=plain), parse_constant=str)
    _give_final_answer(*args, **kwargs)
    raise type("FinalAnswer", (BaseException,), {})
"""


class ToubaExecutor(PythonExecutor):  # type: ignore[misc]
    """Runs an agent's code in a sandbox. Its tools stay here, outside, and exchange JSON values with that code."""

    def __init__(self, sandbox: Sandbox, *, timeout: float = 120) -> None:
        self._sandbox = sandbox
        self._timeout = timeout
        self._tools: dict[str, Callable[..., Any]] = {}
        self._variables = ""
        self._is_prepared = False
        #: Where the agent looks for what the code printed before it failed.
        self.state: dict[str, str] = {}

    def send_tools(self, tools: dict[str, Any]) -> None:
        self._tools = dict(tools)

    def send_variables(self, variables: dict[str, Any]) -> None:
        try:
            self._variables = f"globals().update(__import__('json').loads({json.dumps(variables)!r}))"
        except TypeError as error:
            raise TypeError(
                f"only JSON values can be given to the code, so write this one to a file: {error}"
            ) from None
        self._is_prepared = False

    def __call__(self, code_action: str) -> CodeOutput:
        if not self._is_prepared:
            self._sandbox.run_code(_FINAL_ANSWER + self._variables, timeout=self._timeout)
        answers = []
        tools = dict(self._tools)
        final_answer: Callable[..., Any] = tools.pop("final_answer", lambda answer: answer)
        tools["_give_final_answer"] = lambda *args, **kwargs: answers.append(final_answer(*args, **kwargs))

        cell = self._sandbox.run_code(code_action, timeout=self._timeout, tools=tools)
        self._is_prepared = not cell.restarted
        logs = self.state["_print_outputs"] = cell.stdout + cell.stderr
        if answers:
            return CodeOutput(output=answers[0], logs=logs, is_final_answer=True)
        if cell.error:
            reason = f"The code was interrupted after {self._timeout} s.\n" if cell.timed_out else ""
            raise InterpreterError(reason + cell.error.traceback)
        return CodeOutput(output=cell.text, logs=logs, is_final_answer=False)
