"""Calls one Python function inside the sandbox: runner.py FILE FUNCTION [wait|fork|fork-unscoped|step|entry].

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
#: The room that a step's id takes, in front of its input.
VARIABLE_BYTES = 128
HERE = __file__.rpartition("/")[0]
#: This is there only for a manifest's binding.
BINDING = f"{HERE}/binding.py"

#: The files that were open when the function had loaded, where the collector no longer lists them.
frozen_files: "list[Any]" = []
failure_module = {"__file__": f"{HERE}/failure.py"}
with open(failure_module["__file__"], "rb", buffering=0) as source:
    failure_source = source.read()
del source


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


def uses_confine() -> bool:
    with open(sys.argv[0], "rb") as source:
        text = source.read()
    return any(use in text for use in (b"confine(", b"@confine", b".confine"))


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
        if name == "touba" and b"TOUBA_IN_BINDING" in posix.environ and exists(BINDING) and uses_confine():
            return external.spec_from_file_location(name, BINDING)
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
    return import_file(f"__{name}__", f"{HERE}/{name}.py")


def as_a_binding(function: "Any") -> "Any":
    """Most functions take their input as it is. For those, `binding.py` need not be compiled."""
    code = function.__code__ if type(function) is type(main) and not vars(function) else None
    only_parameter = code and code.co_argcount == 1 and not code.co_kwonlyargcount and code.co_varnames[0]

    def call(given: "Any") -> "Any":
        if only_parameter and not (type(given) is dict and only_parameter in given):
            return function(given)
        return import_part("binding").call(function, given)

    return call


def failures() -> "dict[str, Any]":
    """Gives the functions of `failure.py`. Its text was read at the start, while a descriptor was sure to be free."""
    if "describe" not in failure_module:
        exec(compile(failure_source, failure_module["__file__"], "exec"), failure_module)
    return failure_module


def send_detail(error: BaseException) -> None:
    """Says what went wrong in words, if the policy asks for that. A zero byte tells it from a result."""
    if b"TOUBA_ERROR_DETAIL" in posix.environ:
        send(RESULT, b"\0" + encode(failures()["detail_of"](error)))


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
    failures()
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
    if exists(f"{HERE}/bytecode/sitecustomize.py"):
        import_file("__bytecode__", f"{HERE}/bytecode/sitecustomize.py")
    if mode == "step":
        posix.kill(process, SIGSTOP)
        variable, _, call_id = posix.read(INPUT, VARIABLE_BYTES).rstrip(b"\0").partition(b"=")
        posix.environ[variable] = call_id
        posix.putenv(variable, call_id)
    try:
        function = getattr(load(file), name, None)
        if not callable(function):
            send(FAULT, b"FunctionNotFound\0")
            leave(1)
        if exists(BINDING):
            function = as_a_binding(function)
        if mode == "entry":
            function = import_part("entry").given_a_run(function)
        elif mode not in ("", "step"):
            template = None if mode == "wait" else import_part("template")
            warm_up(function)
            if template:
                template.fork_for_each_call(has_scopes=mode == "fork")
                process = posix.getpid()
            posix.kill(process, SIGSTOP)
        with open(INPUT, "rb", buffering=0) as source:
            argument = decode(source.read().decode())
        value = complete(function(argument))
    except BaseException as error:
        if posix.getpid() != process:
            raise
        send(FAULT, failures()["describe"](error))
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
