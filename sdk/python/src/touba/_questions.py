"""Puts the server's questions about hosts to the functions that were given as `ask_hosts`."""

from __future__ import annotations

import inspect
import itertools
import threading
import weakref
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Literal

HostAnswer = Literal["once", "run", "no"]
AskHosts = Callable[[str, int], HostAnswer | Awaitable[HostAnswer]]

_numbers = itertools.count()
_askers: weakref.WeakValueDictionary[str, Asker] = weakref.WeakValueDictionary()


class Asker:
    """A function with the name by which the server knows it. It is asked for as long as this object lives."""

    def __init__(self, options: Mapping[str, Any]) -> None:
        self._ask: Any = options.get("ask_hosts")
        #: What to add to the parameters of `open`.
        self.params: dict[str, str] = {}
        self._loop: Any = None
        if self._ask is None:
            return
        if not callable(self._ask):
            raise TypeError('ask_hosts takes a function of the host and the port, which returns "once", "run" or "no"')
        self.params["ask_hosts"] = name = str(next(_numbers))
        _askers[name] = self

    def note_loop(self) -> None:
        """An async function is awaited in the loop of the last async caller, or else in a new one."""
        if self._ask is not None:
            import asyncio

            self._loop = asyncio.get_running_loop()

    def answer(self, host: str, port: int) -> HostAnswer:
        answer = self._ask(host, port)
        if inspect.isawaitable(answer):
            import asyncio

            if self._loop and self._loop.is_running():
                answer = asyncio.run_coroutine_threadsafe(_awaited(answer), self._loop).result()
            else:
                answer = asyncio.run(_awaited(answer))
        if answer not in ("once", "run", "no"):
            raise TypeError(f'ask_hosts returned {answer!r}, and not "once", "run" or "no". The host is refused')
        checked: HostAnswer = answer
        return checked


async def _awaited(answer: Awaitable[Any]) -> Any:
    return await answer


def put(question: dict[str, Any], reply: Callable[[dict[str, Any]], None]) -> None:
    """Asks on a thread of its own, which prints any exception. That refuses the host."""

    def ask() -> None:
        answer = "no"
        try:
            if asker := _askers.get(question["asker"]):
                answer = asker.answer(question["host"], question["port"])
        finally:
            reply({"question": question["question"], "answer": answer})

    threading.Thread(target=ask, name="touba", daemon=True).start()
