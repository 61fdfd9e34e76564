"""The handler behind a confined Python function. It runs only in the sandbox."""

from __future__ import annotations

import importlib
import importlib.util
import inspect
import json
import os
import sys
from typing import Any

from . import _confine, _values
from ._recipe import FUNCTION_VARIABLE
from ._values import Annotations


def load(file: str, module: str) -> Any:
    """Imports a file under its module's name, from the directory that holds its top package."""
    root = os.path.dirname(file)
    if module != "__main__":
        for _ in range(module.count(".") + file.endswith("/__init__.py")):
            root = os.path.dirname(root)
    sys.path.insert(0, root)
    # Under another name, a script does not run what it guards with `__name__`.
    name = "__confined__" if module == "__main__" else module
    try:
        if module != "__main__":
            return importlib.import_module(module)
        script = empty_module(name, file)
        script.__spec__.loader.exec_module(script)
        return script
    except ImportError:
        from ._partial import run_what_can_be

    _confined.clear()
    partial = empty_module(name, file)
    run_what_can_be(partial, _name, _raises)
    return partial


def empty_module(name: str, file: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, file)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    return module


_file, _module, _name, _raises = json.loads(os.environ[FUNCTION_VARIABLE])
_confined = _confine.confined_inside = {}
_values.is_inside = True
_loaded = load(_file, _module)
_function = _confined.get((_loaded.__name__, _name)) or getattr(_loaded, _name)
_annotations = Annotations(_function)
_pack = _annotations.result_packer()
if inspect.iscoroutinefunction(_function):
    # asyncio is slow to import, so that is done once here and not during each call.
    importlib.import_module("asyncio")


def handle(call: dict[str, Any]) -> Any:
    _annotations.unpack_arguments(call)
    value = _function(*call["args"], **call["kwargs"])
    return _once_awaited(value) if inspect.isawaitable(value) else _pack(value)


async def _once_awaited(value: Any) -> Any:
    return _pack(await value)
