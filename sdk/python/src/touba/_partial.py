"""Imports a function's file although some of its imports are not granted. It runs only in the sandbox.

A tool often stands in the same file as the framework that calls it. So the file is run statement by statement, and
what depends on a missing module is left out. If the function itself depends on one, that import's error is raised.
"""

from __future__ import annotations
import __future__

import ast
from types import ModuleType
from typing import Any

from ._outline import DEFINITIONS, Statement, needed_by, outline


def run_what_can_be(module: ModuleType, function: str, raises: list[str]) -> None:
    """`raises` names the exceptions that are raised again outside, for which a class of the same name will do."""
    file, variables = str(module.__file__), vars(module)
    statements = outline(file, function)
    #: The variables that are not as they should be, each with the reason.
    spoilt: dict[str, ImportError] = {}
    flags = 0
    for index, (node, reads, binds, changes) in enumerate(statements):
        changes = {name for name in changes if name not in variables or _can_change(variables[name])}
        statements[index] = Statement(node, reads, binds, changes)
        if isinstance(node, ast.ImportFrom) and node.module == "__future__":
            flags |= getattr(__future__, node.names[0].name).compiler_flag
        cause = next((spoilt[name] for name in reads if name in spoilt), None)
        # A function can be defined although its body names what is missing. It fails only if it is called.
        if cause is None or isinstance(node, DEFINITIONS):
            try:
                exec(compile(ast.Module([node], []), file, "exec", flags, dont_inherit=True), variables)
            except ImportError as error:
                if isinstance(node, ast.ImportFrom) and node.names[0].name in raises:
                    variables.update(dict.fromkeys(binds, _stand_in(node.names[0].name)))
                    continue
                cause = error
            except NameError as error:
                cause = cause or spoilt.get(str(error.name))
                if cause is None:
                    raise
        if cause is None:
            spoilt = {name: reason for name, reason in spoilt.items() if name not in binds}
        else:
            spoilt.update(dict.fromkeys(binds | changes, cause))

    for statement in needed_by(function, statements):
        for name in statement.binds & spoilt.keys():
            raise spoilt[name]


def _can_change(value: object) -> bool:
    """What is hashed by its value cannot, such as a path or a tuple of names."""
    try:
        hash(value)
    except TypeError:
        return True
    return type(value).__hash__ is object.__hash__


def _stand_in(name: str) -> type[Exception]:
    def initialise(self: Exception, *args: Any, **kwargs: Any) -> None:
        Exception.__init__(self, *[*args, *kwargs.values()][:1])

    return type(name, (Exception,), {"__init__": initialise})
