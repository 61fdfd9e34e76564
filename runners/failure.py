"""Describes a function's failure. It is apart from the runner so that a call which succeeds need not compile it."""

import _frozen_importlib_external as external  # type: ignore[import-not-found,unused-ignore]
import builtins

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

#: How much of each end of a long message is sent.
DETAIL_CHARACTERS = 16 << 10
#: By this mark, the supervisor knows where a secret may have been split.
CUT = "\n[touba: cut]\n"


def column_of(frame: "Any") -> int:
    """From 1, in characters. Python counts bytes, and before 3.11 does not count at all."""
    try:
        code = frame.tb_frame.f_code
        offset = list(code.co_positions())[frame.tb_lasti // 2][2]
        with open(code.co_filename, "rb") as source:
            line = external.decode_source(source.read()).split("\n")[frame.tb_lineno - 1]
        return len(line.encode()[:offset].decode(errors="replace")) + 1 if offset is not None else 0
    except Exception:
        return 0


def describe(error: BaseException) -> bytes:
    """Class names, then the innermost frame of each file. The launcher picks one of each and drops the rest."""
    classes = [base.__name__ for base in type(error).__mro__ if vars(builtins).get(base.__name__) is base]
    frames: dict[str, Any] = {}
    frame = error.__traceback__
    while frame:
        file = frame.tb_frame.f_code.co_filename
        frames.pop(file, None)
        frames[file] = frame
        frame = frame.tb_next
    fields: list[Any] = [" ".join(classes)]
    if isinstance(error, SyntaxError):
        fields += [error.filename, error.lineno, error.offset or 0]
    for file, frame in list(frames.items())[:-100:-1]:
        fields += [file, frame.tb_lineno, column_of(frame)]
    return "".join(f"{field}\0" for field in fields).encode(errors="surrogateescape")


def detail_of(error: BaseException) -> "dict[str, str]":
    """Says what went wrong in words."""
    import traceback

    detail = {"name": type(error).__name__, "message": ""}
    try:
        described = traceback.TracebackException(type(error), error, error.__traceback__)
        # The frames above the function's own are Touba's.
        while described.stack and is_toubas(described.stack[0].filename):
            del described.stack[0]
        # The `str` of a KeyError is the `repr` of its key.
        is_plain = len(error.args) == 1 and isinstance(error.args[0], str) and type(error) is KeyError
        detail.update(message=error.args[0] if is_plain else str(described), traceback="".join(described.format()))
    except Exception:
        # The function's own code has a part in this, and may fail.
        pass
    for key, text in detail.items():
        if len(text) > 2 * DETAIL_CHARACTERS:
            text = text[:DETAIL_CHARACTERS] + CUT + text[-DETAIL_CHARACTERS:]
        detail[key] = text.encode(errors="replace").decode()
    return detail


def is_toubas(file: str) -> bool:
    is_the_sdks = file.rpartition("/")[0].endswith("/touba")
    return is_the_sdks or file.startswith((__file__.rpartition("runner/")[0], "<frozen "))
