from __future__ import annotations

from typing import Any, NamedTuple


class Position(NamedTuple):
    """The innermost frame in the function's own code. Lines and columns count from 1."""

    file: str
    line: int
    column: int | None = None


class Detail(NamedTuple):
    """What a failed function said, which `error_detail` asks for. It can hold data, and need not be true."""

    name: str
    message: str
    traceback: str | None = None


class NetworkProblem(NamedTuple):
    """A host that was refused or failed, or a request in which a secret was not filled in."""

    #: With its port, if that is known. A function's failure names it only with `error_detail`.
    host: str | None
    code: str
    reason: str

    @classmethod
    def all_in(cls, outcome: dict[str, Any]) -> list[NetworkProblem]:
        return [cls(one.get("host"), one["code"], one["reason"]) for one in outcome.get("network_problems", [])]

    def __str__(self) -> str:
        return f"{self.host}: {self.reason}" if self.host else self.reason


class ToubaError(Exception):
    """A call that was refused, or that ran and failed. Unless you ask, it holds nothing that the function said."""

    def __init__(self, error: dict[str, Any]) -> None:
        super().__init__(error)
        self.code: str = error["code"]
        self.class_: str | None = error.get("class")
        self.position = Position(**error["position"]) if "position" in error else None
        #: The code that a process handler reported, if its policy lists that.
        self.reported: str | None = error.get("reported")
        #: What was refused, or why a lasting sandbox has ended, and what to do next.
        self.message: str | None = error.get("message")
        self.hint: str | None = error.get("hint")
        self.detail = Detail(**error["detail"]) if "detail" in error else None
        #: With `explain`, a line for each thing that the sandbox denied.
        self.denied: list[str] = error.get("denied", [])
        self.network_problems = NetworkProblem.all_in(error)

    def __str__(self) -> str:
        place = self.position and "at " + ":".join(str(part) for part in self.position if part)
        line = " ".join(filter(None, [self.code, self.class_, place, self.message, self.hint and f"({self.hint})"]))
        if self.detail:
            line += f": {self.detail.name}: {self.detail.message}"
        denials = [f"denied: {denial}" for denial in self.denied]
        return "\n".join([line, *(denials or [f"network: {problem}" for problem in self.network_problems])])
