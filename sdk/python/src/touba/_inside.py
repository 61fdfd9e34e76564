"""The handler behind a confined Python function. It runs only in the sandbox."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import os
import sys
from typing import Any

from . import _confine


def load(file: str, module: str) -> Any:
    """Imports a file under its module's name, from the directory that holds its top package."""
    root = os.path.dirname(file)
    if module != "__main__":
        for _ in range(module.count(".") + file.endswith("/__init__.py")):
            root = os.path.dirname(root)
        sys.path.insert(0, root)
        return importlib.import_module(module)
    # Under another name, a script does not run what it guards with `__name__`.
    sys.path.insert(0, root)
    spec: Any = importlib.util.spec_from_file_location("__confined__", file)
    script = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(script)
    return script


_file, _module, _name = json.loads(os.environ[_confine.FUNCTION_VARIABLE])
_confined = _confine.confined_inside = {}
_loaded = load(_file, _module)
_function = _confined.get((_loaded.__name__, _name)) or getattr(_loaded, _name)
if inspect.iscoroutinefunction(_function):
    # asyncio is slow to import, so that is done once here and not during each call.
    importlib.import_module("asyncio")


def handle(call: dict[str, Any]) -> Any:
    return _function(*call["args"], **call["kwargs"])
