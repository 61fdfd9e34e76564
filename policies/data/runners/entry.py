"""The `run` that a Python entry is given. This is as untrusted as the entry: the supervisor checks every call."""

from __future__ import annotations

import inspect
import itertools
import json
import os
import sys
import threading
from collections import namedtuple
from concurrent.futures import Future

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable  # noqa: UP035

CALLS = 60

Position = namedtuple("Position", "file line column", defaults=[None])


class ToubaError(Exception):
    """Stands in for the SDK's class, when the entry has not imported that."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error["code"])
        self.code, self.class_, self.reported = error["code"], error.get("class"), error.get("reported")
        self.position = Position(**error["position"]) if "position" in error else None


class Run:
    def __init__(self, given: Any) -> None:
        self.input = given
        self._numbers = itertools.count()
        self._pending: dict[int, Future[Any]] = {}
        self._writing = threading.Lock()
        os.set_inheritable(CALLS, False)
        threading.Thread(target=self._read, daemon=True).start()

    def call(self, ref: str, input: Any = ...) -> Any:
        """Gives the result or, inside an event loop, an awaitable."""
        number = next(self._numbers)
        future: Future[Any] = Future()
        self._pending[number] = future
        self._send({"call": {"id": number, "ref": str(ref), "input": {} if input is ... else input}})
        asyncio = sys.modules.get("asyncio")
        return asyncio.wrap_future(future) if asyncio and asyncio._get_running_loop() else future.result()

    def _send(self, message: dict[str, Any]) -> None:
        rest = memoryview(json.dumps(message, allow_nan=False, separators=(",", ":")).encode() + b"\n")
        with self._writing:
            while rest:
                rest = rest[os.write(CALLS, rest) :]

    def _read(self) -> None:
        try:
            with open(CALLS, "rb", closefd=False) as lines:
                for line in lines:
                    self._settle(json.loads(line))
        finally:
            # No further call could be answered.
            os._exit(1)

    def _settle(self, answer: dict[str, Any]) -> None:
        future = self._pending.pop(answer["id"])
        if not future.set_running_or_notify_cancel():
            return
        if "error" in answer:
            error = getattr(sys.modules.get("touba"), "ToubaError", ToubaError)(answer["error"])
            error._call = answer["id"]
            future.set_exception(error)
        else:
            future.set_result(answer["value"])


def given_a_run(entry: Callable[[Run], Any]) -> Callable[[Any], Any]:
    def call(given: Any) -> Any:
        run = Run(given)

        async def wait(value: Any) -> Any:
            return await value

        try:
            value = entry(run)
            return __import__("asyncio").run(wait(value)) if inspect.isawaitable(value) else value
        except Exception as error:
            # The run then fails for that call's reason.
            if hasattr(error, "_call"):
                run._send({"uncaught": error._call})
            raise

    return call
