"""`confine`, and the callable that it returns."""

from __future__ import annotations

import functools
import inspect
import os
import sys
import types
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Coroutine, Generator, Iterable
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, TypeVar, cast, overload

from ._errors import ToubaError
from ._handler import Handler, usable_cores
from ._outcomes import value_of
from ._policy import Options, milliseconds, policy_of
from ._recipe import Recipe, Source, source_of_handler
from ._values import Annotations

if TYPE_CHECKING:
    from typing_extensions import Unpack

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")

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


def _copied(*args: Any, **kwargs: Any) -> Any:
    raise TypeError("a confined function cannot be made again from its code")


async def _copied_async(*args: Any, **kwargs: Any) -> Any:
    _copied()


def _without_its_source(function: Callable[..., Any]) -> Callable[..., Any]:
    """Stands for a function in `__wrapped__`. Some frameworks save the source that they find there, and run that."""

    def original(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def original_async(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    model = original_async if inspect.iscoroutinefunction(function) else original
    # Annotations that are strings are evaluated among these variables.
    stand_in = types.FunctionType(model.__code__, inspect.unwrap(function).__globals__, closure=model.__closure__)
    functools.update_wrapper(stand_in, function, updated=())
    vars(stand_in).clear()
    vars(stand_in)["__signature__"] = inspect.signature(function)
    return stand_in


class Confined(Generic[P, R]):
    """A function that runs in a fresh sandbox on every call. Threads and tasks may share it."""

    #: A run sets this inside the sandbox of a binding, on the one function that the manifest's policy confines already.
    _is_a_binding = False

    def __init__(self, handler: Handler, function: Callable[P, R] | None, options: Options) -> None:
        self._handler = handler
        self._function = function
        self._options = options
        self._is_async = inspect.iscoroutinefunction(function)
        self._annotations = Annotations(function) if function else None
        self._call_params: dict[str, Any] = {"explain": True} if options.get("explain") else {}
        if function:
            functools.update_wrapper(self, _without_its_source(function), updated=())
            # Frameworks read these of a function. They are not the real one's, of which a pickler would make a copy
            # that runs unconfined.
            stand_in = _copied_async if self._is_async else _copied
            for name in ("__code__", "__globals__", "__closure__", "__defaults__", "__kwdefaults__"):
                setattr(self, name, getattr(stand_in, name))

    if not TYPE_CHECKING:

        @property
        def __class__(self):
            """Frameworks ask `inspect` whether a tool is a function, and whether it is async."""
            return types.FunctionType if self._function else Confined

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the function and returns its result, or an awaitable if it is async. Raises ToubaError."""
        if self._function and self._is_a_binding:
            return self._function(*args, **kwargs)
        if self._is_async:
            return cast(R, self._start(args, kwargs))
        return cast(R, self._result(self._handler.call(self._params(args, kwargs), self._handler.secrets())))

    if TYPE_CHECKING:

        @overload
        async def aio(self: Confined[P, Coroutine[Any, Any, T]], *args: P.args, **kwargs: P.kwargs) -> T: ...
        @overload
        async def aio(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
        async def aio(self, *args: Any, **kwargs: Any) -> Any: ...

    else:
        aio = _EagerMethod()

    @overload
    def map(
        self: Confined[P, Coroutine[Any, Any, T]],
        *iterables: Iterable[Any],
        workers: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> Generator[T, None, None]: ...
    @overload
    def map(
        self, *iterables: Iterable[Any], workers: int | None = None, return_exceptions: Literal[False] = False
    ) -> Generator[R, None, None]: ...
    @overload
    def map(
        self: Confined[P, Coroutine[Any, Any, T]],
        *iterables: Iterable[Any],
        workers: int | None = None,
        return_exceptions: bool,
    ) -> Generator[T | Exception, None, None]: ...
    @overload
    def map(
        self, *iterables: Iterable[Any], workers: int | None = None, return_exceptions: bool
    ) -> Generator[R | Exception, None, None]: ...
    def map(
        self, *iterables: Iterable[Any], workers: int | None = None, return_exceptions: bool = False
    ) -> Generator[Any, None, None]:
        """Calls the function for each item, on every core or on as many `workers`, and yields the results in order.

        As for the built-in `map`, each iterable gives one argument. An item that fails raises its error when its turn
        comes, and that ends the rest. With `return_exceptions`, the error is yielded in place of the result.
        """
        from ._map import NotTheItemsFault, in_order

        count, handler, secrets = self._ready_to_map(iterables, workers)

        def start(arguments: tuple[Any, ...]) -> Any:
            params = self._params(arguments, {})
            try:
                handler.open(secrets)
            except Exception as refusal:
                raise NotTheItemsFault(refusal) from None
            return handler.start(params, secrets)

        return in_order(zip(*iterables), start, self._result_of_an_item, count, return_exceptions)

    @overload
    def amap(
        self: Confined[P, Coroutine[Any, Any, T]],
        *iterables: Iterable[Any] | AsyncIterable[Any],
        workers: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> AsyncGenerator[T, None]: ...
    @overload
    def amap(
        self,
        *iterables: Iterable[Any] | AsyncIterable[Any],
        workers: int | None = None,
        return_exceptions: Literal[False] = False,
    ) -> AsyncGenerator[R, None]: ...
    @overload
    def amap(
        self, *iterables: Iterable[Any] | AsyncIterable[Any], workers: int | None = None, return_exceptions: bool
    ) -> AsyncGenerator[Any, None]: ...
    def amap(
        self,
        *iterables: Iterable[Any] | AsyncIterable[Any],
        workers: int | None = None,
        return_exceptions: bool = False,
    ) -> AsyncGenerator[Any, None]:
        """Does what `map` does, for `async for`. The iterables may be async. Closing the iterator ends the calls."""
        from ._amap import in_order
        from ._map import NotTheItemsFault

        count, handler, secrets = self._ready_to_map(iterables, workers)

        async def call(arguments: tuple[Any, ...]) -> Any:
            params = self._params(arguments, {})
            try:
                await handler.open_async(secrets)
            except Exception as refusal:
                raise NotTheItemsFault(refusal) from None
            return await handler.call_async(params, secrets)

        return in_order(iterables, call, self._result_of_an_item, count, return_exceptions)

    def with_timeout(self, seconds: float) -> Confined[P, R]:
        """The same function with another timeout, as in `total.with_timeout(5)(query)`."""
        other = Confined(self._handler, self._function, self._options)
        other._call_params["timeout_ms"] = milliseconds("the timeout", seconds)
        return other

    def close(self) -> None:
        """Ends the sandboxes that wait. Calls that have been made go on, and a later one starts new sandboxes."""
        self._handler.close()

    def __copy__(self, *_: object) -> Confined[P, R]:
        """A function is its own copy."""
        return self

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        return f"<confined {getattr(self, '__qualname__', 'handler')}>"

    def _start(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Coroutine[Any, Any, Any]:
        """Begins an async call. The secrets are read now: when the coroutine runs, they may be another caller's."""
        return self._call_async(args, kwargs, self._handler.secrets())

    async def _call_async(self, args: tuple[Any, ...], kwargs: dict[str, Any], secrets: dict[str, Any]) -> Any:
        return self._result(await self._handler.call_async(self._params(args, kwargs), secrets))

    def _ready_to_map(self, iterables: tuple[Any, ...], workers: int | None) -> tuple[int, Handler, dict[str, Any]]:
        """Checks the arguments of a map. Gives its number of workers, a handler for so many, and its secrets."""
        from ._map import check_iterables, checked_count

        check_iterables(self._function, iterables)
        count = usable_cores() if workers is None else checked_count("workers", workers, least=1)
        return count, self._handler.for_workers(count, self._call_params.get("timeout_ms")), self._handler.secrets()

    def _result_of_an_item(self, outcome: dict[str, Any]) -> Any:
        from ._map import NotTheItemsFault, is_refusal

        if is_refusal(outcome):
            raise NotTheItemsFault(ToubaError(outcome["error"]))
        return self._result(outcome)

    def _params(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """The parameters of a call with these arguments. Raises TypeError if they do not fit."""
        if self._annotations:
            return {**self._call_params, "input": self._annotations.pack_arguments(args, kwargs)}
        if kwargs or len(args) > 1:
            raise TypeError("a handler takes one input")
        return {**self._call_params, "input": args[0] if args else {}}

    def _result(self, outcome: dict[str, Any]) -> Any:
        value = value_of(outcome, self._options.get("raises", ()))
        try:
            return self._annotations.unpack_result(value) if self._annotations else value
        except Exception:
            # That error may quote the value.
            failure = ToubaError({"code": "ToolHandlerInvalidResponse"})
        raise failure


def _source_of(function: Any) -> tuple[str, str]:
    """The real path of the file that defines a function, and the name under which to import that."""
    module = sys.modules.get(function.__module__)
    file = getattr(module, "__file__", None)
    is_top_level = (
        inspect.isfunction(function) and not isinstance(function, Confined) and function.__qualname__.isidentifier()
    )
    if not is_top_level or not file or not os.path.isfile(file):
        raise TypeError("confine() takes a function that is defined at the top level of a file")
    # Run with -m, a module has its real name only in its spec.
    spec = getattr(module, "__spec__", None)
    return os.path.realpath(file), getattr(spec, "name", "__main__")


def _names_to_raise(options: Options, policy: dict[str, Any]) -> list[str]:
    raises = options.get("raises", ())
    if isinstance(raises, type) or not all(isinstance(kind, type) and issubclass(kind, Exception) for kind in raises):
        raise TypeError("raises takes a list of exception classes: write raises=[...]")
    if raises and policy.get("error_detail", "none") == "none":
        raise TypeError('raises needs the message of the exception: add error_detail="message"')
    return [kind.__name__ for kind in raises]


@overload
def confine(**options: Unpack[Options]) -> Callable[[Callable[P, R]], Confined[P, R]]: ...
@overload
def confine(target: Callable[P, R], **options: Unpack[Options]) -> Confined[P, R]: ...
@overload
def confine(target: str | os.PathLike[str], **options: Unpack[Options]) -> Confined[..., Any]: ...
def confine(target: Any = ..., **options: Unpack[Options]) -> Any:
    """Confines a function of a module, or "FILE:FUNCTION". With options alone, it is a decorator.

    A function keeps its signature and runs on this interpreter, in a new import of its file. Its arguments and
    result travel as JSON, or else by their annotations. Nothing starts until the first call.
    """
    policy = policy_of(options, Options, "confine")
    raises = _names_to_raise(options, policy)
    if target is ...:
        return functools.partial(confine, **options)
    if callable(target) and confined_inside is not None:
        confined_inside[target.__module__, target.__qualname__] = target
        return target

    params: dict[str, Any] = {"policy": policy, "pool": options.get("pool"), "reuse": options.get("reuse", "none")}
    if options.get("explain"):
        # A call that is explained starts a sandbox of its own.
        params.update(pool=0, reuse="none")
    if options.get("show_stderr"):
        params["show_stderr"] = True
    grants_imports = bool(options.get("imports"))
    source: Source | None
    if callable(target):
        source = Source(*_source_of(target), target.__name__, raises)
    else:
        params["handler"] = os.fspath(target)
        source = source_of_handler(params["handler"]) if grants_imports else None
    handler = Handler(Recipe(params, source, grants_imports), options, os.getcwd())
    return Confined(handler, target if callable(target) else None, options)
