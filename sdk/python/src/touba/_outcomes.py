"""From the outcome of a call to what the confined function returns or raises."""

from __future__ import annotations

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from ._errors import ToubaError
from ._options import BY_FLAG, LISTS

#: What to try, by an error's class or else its code. A traceback shows it, from Python 3.11.
ADVICE = {
    "ModuleNotFoundError": "Only the function's own file is visible. imports=True grants what it imports, and "
    "explain=True names what is missing.",
    "ToolHandlerInvalidResponse": "A result that is not JSON needs a return annotation that names its type. "
    'error_detail="message" gives the reason.',
}


def value_of(outcome: dict[str, Any], raises: Sequence[type[Exception]]) -> Any:
    """Gives the value of a call, or raises its failure."""
    denied = [_describe(denial) for denial in outcome.get("denied", [])]
    for line in denied:
        print(f"touba: denied: {line}", file=sys.stderr)
    if outcome["ok"]:
        return outcome["value"]

    more = {"denied": denied, "network_problems": outcome.get("network_problems")}
    error = ToubaError({**outcome["error"], **{key: value for key, value in more.items() if value}})
    note = error.detail and error.detail.traceback or ADVICE.get(error.class_ or error.code)
    if note and hasattr(error, "add_note"):
        error.add_note(note)
    own = _own_exception(error, raises)
    if own is not None:
        raise own from error
    raise error


def _describe(denial: dict[str, Any]) -> str:
    """Words a denial with the option that would allow it. The function chose the names in it."""
    option = BY_FLAG.get(denial["flag"])
    remark = denial["remark"]
    if option:
        value = repr([denial["value"]]) if option in LISTS else "True"
        remark = f"allow with {option}={value}" + (f" ({remark})" if remark else "")
    line = f"{denial['attempt']}: {remark}"
    return "".join(character if character.isprintable() else repr(character)[1:-1] for character in line)


def _own_exception(error: ToubaError, raises: Sequence[type[Exception]]) -> Exception | None:
    """Makes the nearest of the listed classes from the message alone. No other class is ever called."""
    if not error.detail or error.code != "ToolHandlerProcessError":
        return None
    for name in (error.detail.name, error.class_):
        fitting = [kind for kind in raises if any(known.__name__ == name for known in _family(kind))]
        if fitting:
            return _from_message(max(fitting, key=lambda kind: len(kind.__mro__)), error.detail.message)
    return None


def _family(kind: type) -> Iterator[type]:
    yield kind
    for child in type.__subclasses__(kind):
        yield from _family(child)


def _from_message(kind: type[Exception], message: str) -> Exception | None:
    with suppress(TypeError):
        return kind(message)
    # Its constructor wants more, as that of an HTTP error wants the response.
    with suppress(TypeError):
        bare = kind.__new__(kind)
        bare.args = (message,)
        return bare
    return None
