"""`confine`, and the callable that it returns."""

from __future__ import annotations

import functools
import inspect
import json
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Generic, ParamSpec, TypeVar, cast, overload

from ._errors import ToubaError
from ._opening import Opening
from ._policy import Options, current_secrets, policy_of
from ._server import server_in

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

#: Tells `_inside.py` which function to load.
FUNCTION_VARIABLE = "TOUBA_FUNCTION"

#: Only in the sandbox: the functions that were given to `confine`, before any decorator above it wraps them.
confined_inside: dict[tuple[str, str], Any] | None = None


async def aio(*args: Any, **kwargs: Any) -> Any:
    """Calls without blocking the event loop. Cancelling the task ends the sandbox."""


class _Eager(functools.partial[Any]):
    """Passes for the async function above, as frameworks expect, and yet does its first step when it is called."""

    def __new__(cls, start: Callable[[tuple[Any, ...], dict[str, Any]], Any]) -> _Eager:
        self = super().__new__(cls, aio)
        functools.update_wrapper(self, aio)
        self.__dict__["start"] = start
        return self

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__dict__["start"](args, kwargs)


class _EagerMethod:
    """Provides `Confined.aio`. Unlike a property, it can be replaced on an instance, as by a mock."""

    def __get__(self, owner: Confined[..., Any] | None, _: type) -> Any:
        return _Eager(owner._start) if owner else aio


class Confined(Generic[P, R]):
    """A function that runs in a fresh sandbox on every call. Threads and tasks may share it."""

    def __init__(self, params: dict[str, Any], function: Callable[P, R] | None) -> None:
        if function:
            functools.update_wrapper(self, function, updated=())
        self._params = params
        self._signature = function and inspect.signature(function)
        self._is_async = inspect.iscoroutinefunction(function)
        self._directory = os.getcwd()
        self._opened: Opening | None = None
        self._lock = threading.Lock()

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function and returns its result, or an awaitable if it is async. Raises ToubaError."""
        if self._is_async:
            return cast(R, self._start(args, kwargs))
        argument = self._input(args, kwargs)
        secrets = current_secrets(self._params["policy"])
        with self._open(secrets) as opened:
            future = opened.server.request("call", {**opened.handle.result(), **secrets, "input": argument})
        try:
            return cast(R, _value(future.result()))
        finally:
            future.cancel()

    if TYPE_CHECKING:

        @overload
        async def aio(self: Confined[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T: ...
        @overload
        async def aio(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
        async def aio(self, *args: Any, **kwargs: Any) -> Any: ...

    else:
        aio = _EagerMethod()

    def close(self) -> None:
        """Ends the sandboxes that wait. Calls that have been made go on, and a later one starts new sandboxes."""
        with self._lock:
            opened = self._opened
            self._opened = None
            if not opened or not opened.is_usable:
                return
            opened.is_wanted = False
            if opened.waiters:
                return
        opened.server.request("close", opened.handle.result()).exception()

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        """Begins an async call. The secrets are read now: when the coroutine runs, they may be another caller's."""
        return self._call_async(args, kwargs, current_secrets(self._params["policy"]))

    async def _call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: dict[str, Any]) -> Any:
        import asyncio

        argument = self._input(args, kwargs)
        with self._open(secrets) as opened:
            # Other calls wait for the same opening, so cancelling this one must not cancel that.
            handle = await asyncio.shield(asyncio.wrap_future(opened.handle))
            future = opened.server.request("call", {**handle, **secrets, "input": argument})
        return _value(await asyncio.wrap_future(future))

    def _input(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """The JSON input that carries these arguments. Raises TypeError if they do not fit."""
        if self._signature:
            self._signature.bind(*args, **kwargs)
            return {"args": args, "kwargs": kwargs}
        if kwargs or len(args) > 1:
            raise TypeError("a handler takes one input")
        return args[0] if args else {}

    @contextmanager
    def _open(self, secrets: dict[str, Any]) -> Iterator[Opening]:
        """Yields the open handler. It opens again after a refusal, whose cause may be gone, or the server's death."""
        with self._lock:
            opened = self._opened
            if not opened or not opened.is_usable:
                opened = self._opened = Opening(server_in(self._directory), {**self._params, **secrets})
                weakref.finalize(self, opened.end)
            opened.waiters += 1
        try:
            yield opened
        finally:
            with self._lock:
                opened.leave()


def _value(outcome: dict[str, Any]) -> Any:
    if not outcome["ok"]:
        raise ToubaError(outcome["error"])
    return outcome["value"]


def _source_of(function: Any) -> tuple[str, str]:
    """The real path of the file that defines a function, and the name under which to import that."""
    module = sys.modules.get(function.__module__)
    file = getattr(module, "__file__", None)
    is_top_level = inspect.isfunction(function) and function.__qualname__.isidentifier()
    if not is_top_level or not file or not os.path.isfile(file):
        raise TypeError("confine() takes a function that is defined at the top level of a file")
    # Run with -m, a module has its real name only in its spec.
    spec = getattr(module, "__spec__", None)
    return os.path.realpath(file), getattr(spec, "name", "__main__")


@overload
def confine(target: Callable[P, R], **options: Unpack[Options]) -> Confined[P, R]: ...
@overload
def confine(target: str | os.PathLike[str], **options: Unpack[Options]) -> Confined[..., Any]: ...
def confine(target: Any, **options: Unpack[Options]) -> Any:
    """Confines a function of a module, or "FILE:FUNCTION" in Python or JavaScript.

    A function keeps its signature and runs on this interpreter, in a new import of its file. Its arguments and
    result travel as JSON. Nothing starts until the first call.
    """
    policy = policy_of(options)
    params = {"policy": policy, "pool": options.get("pool"), "reuse": options.get("reuse", "none")}
    if not callable(target):
        return Confined({**params, "handler": os.fspath(target)}, None)
    if confined_inside is not None:
        confined_inside[target.__module__, target.__qualname__] = target
        return target

    file, module_name = _source_of(target)
    here = os.path.dirname(os.path.realpath(__file__))
    sandbox = policy["sandbox"]
    sandbox.setdefault("interpreter", sys.executable)
    sandbox["code_paths"] = [*sandbox.get("code_paths", []), file, here]
    sandbox["env"][FUNCTION_VARIABLE] = json.dumps([file, module_name, target.__name__])
    return Confined({**params, "handler": f"{here}/_inside.py"}, target)
