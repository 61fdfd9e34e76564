"""The `run` that a Python entry is given. This is as untrusted as the entry: the supervisor checks every call."""

from __future__ import annotations

import inspect
import itertools
import json
import os
import sys
import threading
from collections import deque, namedtuple
from concurrent.futures import Future
from contextlib import suppress
from weakref import WeakKeyDictionary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable

CALLS = 60
#: How long an answer waits for an event loop that is never idle.
MAX_TURNS = 100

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
        self._pending: dict[int, Any] = {}
        self._answered: WeakKeyDictionary[Any, deque[tuple[Any, dict[str, Any]]]] = WeakKeyDictionary()
        self._writing = threading.Lock()
        os.set_inheritable(CALLS, False)
        threading.Thread(target=self._read, daemon=True).start()

    def call(self, ref: str, input: Any = ...) -> Any:
        """Gives the result or, inside an event loop, an awaitable."""
        number = next(self._numbers)
        loop = sys.modules["asyncio"]._get_running_loop() if "asyncio" in sys.modules else None
        future = self._pending[number] = loop.create_future() if loop else Future()
        self._send({"call": {"id": number, "ref": str(ref), "input": {} if input is ... else input}})
        return future if loop else future.result()

    def _send(self, message: dict[str, Any]) -> None:
        text = json.dumps(message, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
        # UTF-8 cannot hold a lone surrogate. Python's escape for one is also JSON's.
        rest = memoryview(text.encode(errors="backslashreplace") + b"\n")
        with self._writing:
            while rest:
                rest = rest[os.write(CALLS, rest) :]

    def _read(self) -> None:
        try:
            with open(CALLS, "rb", closefd=False) as lines:
                for line in lines:
                    self._pass_on(json.loads(line))
        finally:
            # No further call could be answered.
            os._exit(1)

    def _pass_on(self, answer: dict[str, Any]) -> None:
        future = self._pending.pop(answer["id"])
        if isinstance(future, Future):
            settle(future, answer)
        else:
            # Its loop may have ended.
            with suppress(RuntimeError):
                future.get_loop().call_soon_threadsafe(self._queue, future, answer)

    def _queue(self, future: Any, answer: dict[str, Any]) -> None:
        answered = self._answered.setdefault(future.get_loop(), deque())
        answered.append((future, answer))
        if len(answered) == 1:
            self._settle_when_idle(future.get_loop(), MAX_TURNS)

    def _settle_when_idle(self, loop: Any, turns: int) -> None:
        """Recorded answers come all at once. The entry must finish with each before the next, as it first did."""
        if turns and getattr(loop, "_ready", None):
            loop.call_soon(self._settle_when_idle, loop, turns - 1)
            return
        settle(*self._answered[loop].popleft())
        if self._answered[loop]:
            loop.call_soon(self._settle_when_idle, loop, MAX_TURNS)


def settle(future: Any, answer: dict[str, Any]) -> None:
    if future.cancelled():
        return
    if "error" in answer:
        error: Any = getattr(sys.modules.get("touba"), "ToubaError", ToubaError)(answer["error"])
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
