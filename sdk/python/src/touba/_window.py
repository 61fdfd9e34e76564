"""Holds back the requests that would fill the server. A full server reads nothing, not even a cancellation."""

from __future__ import annotations

from collections import OrderedDict

# Three quarters of the server's room, and the least that it charges for a request.
ROOM_BYTES = 96 * 2**20
LEAST_BYTES = 128 * 2**10


class Window:
    """Counts the room that unanswered requests take in the server. Only one thread may use it."""

    def __init__(self) -> None:
        self._held: OrderedDict[int, bytes] = OrderedDict()
        self._costs: dict[int, int] = {}
        self._room = ROOM_BYTES

    def add(self, number: int, line: bytes) -> bytes:
        """Queues a request, and returns the lines that may be written now."""
        self._held[number] = line
        return self._admit()

    def release(self, number: int) -> bytes:
        """Frees the room of an answered request, and returns the lines that may be written now."""
        self._room += self._costs.pop(number, 0)
        return self._admit()

    def withdraw(self, number: int) -> bool:
        """Drops a request that has not been written yet. Returns False if it has been."""
        return self._held.pop(number, None) is not None

    def _admit(self) -> bytes:
        lines = []
        while self._held:
            number, line = next(iter(self._held.items()))
            cost = max(len(line), LEAST_BYTES)
            if cost > self._room:
                break
            self._room -= cost
            self._costs[number] = cost
            lines.append(self._held.pop(number))
        return b"".join(lines)
