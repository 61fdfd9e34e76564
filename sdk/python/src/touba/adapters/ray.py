"""`map` over a Ray cluster. Ray decides where each item runs, and that node's own Touba confines it."""

from __future__ import annotations

import functools
import json
import os
import socket
from collections.abc import Generator, Iterable
from concurrent.futures import Future, wait
from typing import Any

import ray
from ray.exceptions import NodeDiedError, ObjectLostError, OutOfMemoryError, WorkerCrashedError

from .._confine import Confined
from .._errors import ToubaError
from .._handler import Handler
from .._map import NotTheItemsFault, check_iterables, checked_count, in_order, is_refusal
from .._recipe import Recipe, Source

__all__ = ["map"]

#: With these, Ray says that a task's worker or node has gone. The task may have done any part of its work.
LOSSES = (NodeDiedError, ObjectLostError, OutOfMemoryError, WorkerCrashedError, ray.exceptions.LocalRayletDiedError)
#: How many functions a worker keeps loaded.
KEPT_FUNCTIONS = 4


def map(
    function: Confined[..., Any],
    *iterables: Iterable[Any],
    workers: int | None = None,
    return_exceptions: bool = False,
    retries: int = 0,
) -> Generator[Any, None, None]:
    """Does what `function.map` does, on every core of the cluster or on as many `workers`.

    An item whose node dies fails with ToolHandlerLost, and may have had its effects. If it does no harm to run an item
    twice, `retries` says how often Ray may start it again.
    """
    if not isinstance(function, Confined):
        raise TypeError("map() takes a function that touba.confine() has returned")
    handler = function._handler
    if handler.asker.params:
        raise TypeError("ask_hosts cannot be answered from another machine: list the hosts in allow_hosts")
    check_iterables(function._function, iterables)
    items, secrets = zip(*iterables), handler.secrets()
    task = _task.options(max_retries=checked_count("retries", retries, least=0))
    if not ray.is_initialized():
        ray.init()
    # A second item for each core waits in Ray's queue, so that no core waits for this process.
    cores = max(1, int(ray.cluster_resources().get("CPU", 0)))
    count = 2 * cores if workers is None else checked_count("workers", workers, least=1)
    description = _describe(handler, function._call_params.get("timeout_ms"))

    def start(arguments: tuple[Any, ...]) -> Future[Any]:
        # As JSON, an argument cannot make a node run any code outside the sandbox, as a pickle could.
        params = json.dumps(function._params(arguments, {}), allow_nan=False)
        return _future_of(task.remote(description, params, secrets))

    def finish(answer: dict[str, Any]) -> Any:
        if "refusal" in answer:
            raise NotTheItemsFault(ToubaError(answer["refusal"]))
        return function._result(answer)

    return in_order(items, start, finish, count, return_exceptions)


def _describe(handler: Handler, timeout_ms: int | None) -> str:
    """Says what a node is to open. With a `working_dir`, Ray copies the project, and so paths in it are relative."""
    # A worker has one item at a time.
    pool = 0 if handler.recipe.params["pool"] == 0 else 1
    params, source, grants_imports = handler.recipe.with_params(pool, timeout_ms)
    is_copied = bool(ray.get_runtime_context().runtime_env.get("working_dir"))
    if source and is_copied and source.file.startswith(os.path.join(handler.directory, "")):
        source = source._replace(file=os.path.relpath(source.file, handler.directory))
    return json.dumps([params, source, grants_imports, "." if is_copied else handler.directory])


def _future_of(task: ray.ObjectRef[Any]) -> Future[Any]:
    """Gives a future that ends the task when it is cancelled, and that has Touba's error for a lost node."""
    future: Future[Any] = Future()

    def settle(rays: Future[Any]) -> None:
        if not future.set_running_or_notify_cancel():
            return
        error = rays.exception()
        if error is None:
            future.set_result(rays.result())
        elif isinstance(error, LOSSES):
            message = f"Ray lost the worker that had this item ({type(error).__name__})"
            hint = "The item may have run. If it may run twice, pass retries=."
            future.set_exception(ToubaError({"code": "ToolHandlerLost", "message": message, "hint": hint}))
        else:
            future.set_exception(NotTheItemsFault(error))

    def pass_on_cancellation(done: Future[Any]) -> None:
        if done.cancelled() and ray.is_initialized():
            ray.cancel(task)

    future.add_done_callback(pass_on_cancellation)
    task.future().add_done_callback(settle)
    return future


@functools.lru_cache(KEPT_FUNCTIONS)
def _handler_for(description: str) -> Handler:
    params, source, grants_imports, directory = json.loads(description)
    directory = os.path.realpath(directory)
    if source:
        source = Source(os.path.join(directory, source[0]), *source[1:])
    for path in (directory, *([source.file] if source else [])):
        if not os.path.exists(path):
            hint = 'Have Ray copy the project to each node: ray.init(runtime_env={"working_dir": "."}).'
            raise ToubaError({"code": "HandlerSandboxPathInvalid", "message": f"{path} does not exist", "hint": hint})
    return Handler(Recipe(params, source, grants_imports), {}, directory)


def _call_on_this_node(description: str, params: str, secrets: dict[str, Any]) -> dict[str, Any]:
    """Gives the call's outcome, or else the reason why this node can make no such call."""
    try:
        handler = _handler_for(description)
        handler.open(secrets)
    except ToubaError as error:
        return _refusal(error.args[0])
    try:
        outcome = _outcome_of(handler.start(json.loads(params), secrets))
    except ToubaError as error:
        outcome = {"ok": False, "error": error.args[0]}
    return _refusal(outcome["error"]) if is_refusal(outcome) else outcome


def _refusal(error: dict[str, Any]) -> dict[str, Any]:
    node = f"{socket.gethostname()} ({ray.get_runtime_context().get_node_id()[:8]})"
    return {"refusal": {**error, "message": f"on the node {node}: {error.get('message') or 'touba has ended'}"}}


def _outcome_of(call: Future[dict[str, Any]]) -> dict[str, Any]:
    try:
        # Ray cancels a task by an exception that is raised only once the thread wakes.
        while not wait([call], timeout=0.1).done:
            continue
        return call.result()
    finally:
        call.cancel()


_task: Any = ray.remote(num_cpus=1)(_call_on_this_node)
