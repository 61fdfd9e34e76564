"""Calls one Python function inside the sandbox: runner.py FILE FUNCTION [wait|fork|entry].

This is as untrusted as the function itself. It imports only what is built in, because importing
json or importlib would take longer than starting the interpreter.
"""

import _frozen_importlib as bootstrap  # type: ignore[import-not-found,unused-ignore]
import _frozen_importlib_external as external  # type: ignore[import-not-found,unused-ignore]
import _io
import _weakref
import builtins
import gc
import posix
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

INPUT, RESULT, FAULT = 61, 62, 63
SIGSTOP = 19
#: How much of each end of a long message is sent.
DETAIL_CHARACTERS = 16 << 10
#: By this mark, the supervisor knows where a secret may have been split.
CUT = "\n[touba: cut]\n"

#: The files that were open when the function had loaded, where the collector no longer lists them.
frozen_files: "list[Any]" = []


class Json:
    """The settings that the json module's C half reads."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_float = parse_constant = float
    parse_int = int


def convert(value: "Any") -> "Any":
    """Turns numpy's scalars and arrays into plain values."""
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"the result holds a {type(value).__name__}, which is not JSON")


def decode(text: str) -> "Any":
    try:
        from _json import make_scanner

        return make_scanner(Json)(text, 0)[0]  # type: ignore[arg-type]
    except (ImportError, AttributeError, TypeError):
        import json

        return json.loads(text)


def encode(value: "Any") -> bytes:
    try:
        from _json import encode_basestring as quote
        from _json import make_encoder

        encoder = make_encoder({}, convert, quote, None, ":", ",", False, False, False)
    except (ImportError, TypeError):
        import json

        text = json.dumps(value, default=convert, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    else:
        text = "".join(encoder(value, 0))
    # UTF-8 cannot hold a lone surrogate. Python's escape for one is also JSON's.
    return text.encode(errors="backslashreplace")


def exists(path: str) -> bool:
    return posix.access(path, posix.F_OK)


class UnlistedFinder:
    """Finds modules in directories that cannot be listed because a write-only grant lies beneath them."""

    @staticmethod
    def find_spec(name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        for directory in sys.path if path is None else path:
            base = f"{directory}/{name.rpartition('.')[2]}"
            for file in (f"{base}/__init__.py", f"{base}.py"):
                if exists(file):
                    return external.spec_from_file_location(name, file)
            if exists(f"{base}/."):
                spec = bootstrap.ModuleSpec(name, None, is_package=True)
                spec.submodule_search_locations = [base]
                return spec
        # This is how `--explain` learns of an installed package that is not granted.
        exists(f"/.touba/missing/{name}")
        return None


def load(file: str) -> "Any":
    """Imports the file under its own name, as part of its package if that is visible."""
    directory, _, name = file[:-3].rpartition("/")
    sys.path[0] = directory or "/"
    sys.meta_path.append(UnlistedFinder)
    package: list[str] = []
    while directory and exists(f"{directory}/__init__.py") and directory.rpartition("/")[2].isidentifier():
        directory, _, parent = directory.rpartition("/")
        package.insert(0, parent)
    if package and package[0] not in sys.modules and "." not in name:
        sys.path.insert(0, directory or "/")
        name = ".".join(package if name == "__init__" else [*package, name])
        __import__(name)
        return sys.modules[name]
    if name in sys.modules or name in getattr(sys, "stdlib_module_names", ()) or "." in name:
        # A file called select.py must not stand in for the module that asyncio imports.
        name = "__handler__"
        sys.path.append(sys.path.pop(0))
    return import_file(name, file)


def import_file(name: str, file: str) -> "Any":
    spec: Any = external.spec_from_file_location(name, file)
    module = sys.modules[name] = bootstrap.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def import_part(name: str) -> "Any":
    return import_file(f"__{name}__", __file__.replace("runner.py", f"{name}.py"))


def complete(value: "Any") -> "Any":
    if not hasattr(type(value), "__await__"):
        return value
    import asyncio

    async def wait() -> "Any":
        return await value

    return asyncio.run(wait())


def warm_up(function: "Any") -> None:
    """Does now what the call would have to do: its imports, and a walk over all that loading has made."""
    decode(encode([]).decode())
    is_coroutine = 0x80
    if getattr(getattr(function, "__code__", None), "co_flags", 0) & is_coroutine:
        __import__("asyncio")
    frozen_files.extend(map(_weakref.ref, flush_files()))
    gc.freeze()


def flush_files() -> "list[Any]":
    known = [*gc.get_objects(), *(file() for file in frozen_files), sys.stdout, sys.stderr]
    files = [file for file in known if issubclass(type(file), _io._IOBase)]
    for file in files:
        try:
            file.flush()
        except Exception:
            continue
    return files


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


def send_detail(error: BaseException) -> None:
    """Says what went wrong in words, if the policy asks for that. A zero byte tells it from a result."""
    if b"TOUBA_ERROR_DETAIL" not in posix.environ:
        return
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
    send(RESULT, b"\0" + encode(detail))


def is_toubas(file: str) -> bool:
    is_the_sdks = file.rpartition("/")[0].endswith("/touba")
    return is_the_sdks or file.startswith((__file__.rpartition("runner/")[0], "<frozen "))


def send(descriptor: int, data: bytes) -> None:
    rest = memoryview(data)
    while rest:
        rest = rest[posix.write(descriptor, rest) :]


def leave(status: int) -> "NoReturn":
    """Does what an orderly exit does for files, but waits for no thread and frees no object."""
    try:
        if "atexit" in sys.modules:
            sys.modules["atexit"]._run_exitfuncs()
        flush_files()
    finally:
        posix._exit(status)


def main(file: str, name: str, mode: str = "") -> None:
    gc.freeze()
    process = posix.getpid()
    for descriptor in (INPUT, RESULT, FAULT):
        posix.set_inheritable(descriptor, False)
    sys.argv = [file]
    # These come from the site module, which may have been skipped.
    vars(builtins).setdefault("exit", sys.exit)
    vars(builtins).setdefault("quit", sys.exit)
    try:
        function = getattr(load(file), name, None)
        if not callable(function):
            send(FAULT, b"FunctionNotFound\0")
            leave(1)
        if mode == "entry":
            function = import_part("entry").given_a_run(function)
        elif mode:
            warm_up(function)
            if mode == "fork":
                import_part("template").fork_for_each_call()
                process = posix.getpid()
            posix.kill(process, SIGSTOP)
        with open(INPUT, "rb") as source:
            argument = decode(source.read().decode())
        value = complete(function(argument))
    except BaseException as error:
        if posix.getpid() != process:
            raise
        send(FAULT, describe(error))
        send_detail(error)
        sys.excepthook(type(error), error, error.__traceback__)
        leave(1)
    try:
        if posix.getpid() == process:
            send(RESULT, encode(value))
    except Exception as error:
        # An exit with no result is an invalid response.
        send_detail(error)
        print(error, file=sys.stderr)
    leave(0)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2] or "handle", *sys.argv[3:])
