"""What a server is told in order to open a confined function. It is plain data, so another machine can use it too."""

from __future__ import annotations

import copy
import json
import os
import sys
from typing import Any, NamedTuple

#: Tells `_inside.py` which function to load.
FUNCTION_VARIABLE = "TOUBA_FUNCTION"


class Source(NamedTuple):
    """Where Python code is found."""

    #: The real path of its file.
    file: str
    #: The name under which that is imported.
    module: str
    #: Without a function's name, the whole file is meant.
    function: str | None
    #: The names of the classes in `raises`.
    raises: list[str]


class Recipe(NamedTuple):
    #: The parameters of `open` that are the same on any machine. A named handler is among them.
    params: dict[str, Any]
    #: This is there for a function, and for a named handler whose imports are granted.
    source: Source | None
    grants_imports: bool

    def with_params(self, pool: int | None, timeout_ms: int | None) -> Recipe:
        """A sandbox that waits has its deadline already, so calls with another timeout need a pool of their own."""
        timeout = {"timeout_ms": timeout_ms} if timeout_ms else {}
        return self._replace(params={**self.params, "pool": pool, "policy": {**self.params["policy"], **timeout}})

    def params_here(self) -> dict[str, Any]:
        """Gives all the parameters, with this machine's interpreter, packages and copy of the SDK."""
        params = copy.deepcopy(self.params)
        if not self.source:
            return params
        sandbox = params["policy"]["sandbox"]
        sandbox.setdefault("interpreter", sys.executable)
        if self.source.function:
            here = os.path.dirname(os.path.realpath(__file__))
            params["handler"] = f"{here}/_inside.py"
            sandbox["code_paths"] = [*sandbox.get("code_paths", []), self.source.file, here]
            sandbox["env"][FUNCTION_VARIABLE] = json.dumps(self.source)
        if self.grants_imports:
            from ._imports import grant_imports

            grant_imports(sandbox, *self.source)
        return params


def source_of_handler(handler: str) -> Source:
    """Finds the file of "FILE:FUNCTION", which is imported whole."""
    file = os.path.realpath(handler if os.path.isfile(handler) else handler.rpartition(":")[0] or handler)
    if not file.endswith(".py"):
        raise TypeError("imports=True reads Python alone: name what this handler imports in code and packages")
    directory, module = os.path.split(file.removesuffix(".py"))
    while os.path.isfile(f"{directory}/__init__.py"):
        directory, package = os.path.split(directory)
        module = f"{package}.{module}"
    return Source(file, module.removesuffix(".__init__"), None, [])
