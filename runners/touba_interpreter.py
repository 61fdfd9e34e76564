"""Runs one cell after another in a lasting sandbox, and keeps their variables.

This is as untrusted as the cells. Its stdin is a socket, on which it gets each cell and answers with lines of JSON that
supervisor/frames/src/interpreter.rs describes. What a cell prints simply goes to stdout and stderr.
"""

from __future__ import annotations

import _ast
import _signal  # type: ignore[import-not-found,unused-ignore]
import _thread
import builtins
import json
import os
import select
import sys

import touba_display

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

OWN_DIRECTORY = os.path.dirname(__file__)
IS_COROUTINE = 0x80
FLAGS = _ast.PyCF_ALLOW_TOP_LEVEL_AWAIT


class Interrupts:
    """Lets SIGINT raise KeyboardInterrupt only in a cell's own code. As a context, it puts one off until its end."""

    def __init__(self) -> None:
        self.is_in_a_cell = False
        self.is_put_off = False
        self.is_due = False
        self.main_thread = _thread.get_ident()

    def listen(self) -> None:
        """An earlier cell may have taken the signal for itself, or blocked it."""
        _signal.signal(_signal.SIGINT, self.handle)
        _signal.pthread_sigmask(_signal.SIG_UNBLOCK, [_signal.SIGINT])

    def handle(self, *_: object) -> None:
        self.is_due = self.is_in_a_cell and self.is_put_off
        if self.is_in_a_cell and not self.is_put_off:
            raise KeyboardInterrupt

    def __enter__(self) -> None:
        if _thread.get_ident() == self.main_thread:
            self.is_put_off = True

    def __exit__(self, *_: object) -> None:
        if _thread.get_ident() == self.main_thread:
            self.is_put_off = False
            if self.is_due:
                self.handle()


class Channel:
    """The socket to the supervisor. No interrupt can leave half a line on it, or lose one."""

    def __init__(self, interrupts: Interrupts) -> None:
        self.socket = os.dup(0)
        nothing = os.open(os.devnull, os.O_RDONLY)
        os.dup2(nothing, 0)
        os.close(nothing)
        self.interrupts = interrupts
        self.unread = bytearray()
        self.writing = _thread.allocate_lock()

    def send(self, line: bytes) -> None:
        with self.interrupts, self.writing:
            rest = memoryview(line + b"\n")
            while rest:
                rest = rest[os.write(self.socket, rest) :]

    def receive(self) -> Any:
        searched = 0
        while (end := self.unread.find(b"\n", searched)) < 0:
            searched = len(self.unread)
            select.select([self.socket], [], [])
            with self.interrupts:
                self.unread += os.read(self.socket, 1 << 20) or os._exit(0)
        with self.interrupts:
            line = self.unread[:end]
            del self.unread[: end + 1]
        return json.loads(line)


def encode(value: object, convert: Callable[[Any], Any] | None = None) -> bytes:
    text = json.dumps(value, default=convert, allow_nan=False, ensure_ascii=False, separators=(",", ":"))
    return text.encode(errors="replace")


def plain(value: Any) -> Any:
    """Turns numpy's scalars and arrays into plain values."""
    if type(value).__module__ == "numpy":
        return value.tolist()
    raise TypeError(f"a tool takes only JSON values, and this is a {type(value).__name__}")


def shell(line: str) -> None:
    """Runs a line that began with `!`."""
    import subprocess

    subprocess.run(line, shell=True)


def without_magic(line: str) -> str | None:
    """Gives the Python for the lines of a notebook that models write by habit, or None for any other."""
    text = line.strip()
    indent = line[: len(line) - len(line.lstrip())]
    if text.startswith("%matplotlib"):
        return f"{indent}pass"
    if text.startswith(("!", "%pip ")):
        return f"{indent}__shell__({text[1:]!r})"
    return None


def parse(source: str, name: str) -> Any:
    """Only a line that Python refuses is taken for a notebook's, so that no string is changed."""
    lines = source.split("\n")
    while True:
        try:
            return compile("\n".join(lines), name, "exec", FLAGS | _ast.PyCF_ONLY_AST, dont_inherit=True)
        except SyntaxError as error:
            index = (error.lineno or 0) - 1
            replacement = without_magic(lines[index]) if 0 <= index < len(lines) else None
            if replacement is None:
                raise
            lines[index] = replacement


class Interpreter:
    def __init__(self) -> None:
        self.interrupts = Interrupts()
        self.channel = Channel(self.interrupts)
        self.pid = os.getpid()
        # Under this name, what cells define can be pickled. This file's own module must not be collected for it.
        self.own_module = sys.modules["__main__"]
        main = sys.modules["__main__"] = type(sys)("__main__")
        self.variables = vars(main)
        self.sources: dict[str, str] = {}
        self.loop: Any = None
        self.limits: dict[str, int] = {}
        self.result_bytes = 0
        self.tools: dict[str, Callable[..., Any]] = {}
        self.calls = 0
        #: Whoever holds this may read the channel.
        self.reading = _thread.allocate_lock()
        #: The next cell, if a thread that waited for a tool has read it.
        self.early: list[Any] = []

    def serve(self) -> None:
        self.interrupts.listen()
        self.channel.send(b'"ready"')
        while True:
            with self.reading:
                cell = self.early.pop() if self.early else self.channel.receive()
            # Anything else is the answer of a tool that nobody waits for any more.
            if "code" in cell:
                done = self.run(cell)
                self.flush()
                self.channel.send(encode({"done": done}))

    def run(self, cell: dict[str, Any]) -> dict[str, Any]:
        self.limits, self.result_bytes = cell["limits"], 0
        self.offer(cell["tools"])
        self.interrupts.listen()
        text = error = None
        try:
            try:
                self.interrupts.is_in_a_cell = True
                text = self.execute(cell["code"])
            finally:
                self.interrupts.is_in_a_cell = False
        except BaseException as raised:
            error = raised
        if os.getpid() != self.pid:
            # The cell has forked, and this is the child.
            self.flush()
            os._exit(0 if error is None else 1)
        touba_display.close_figures()
        is_cut = self.result_bytes > self.limits["results"]
        return {"text": text, "error": None if error is None else self.describe(error), "is_cut": is_cut}

    def execute(self, source: str) -> str | None:
        """Runs a cell's code, shows its value and its figures, and gives the `repr` of that value."""
        name = f"<cell {len(self.sources) + 1}>"
        self.remember(name, source)
        module = parse(source, name)
        last = module.body.pop() if module.body and isinstance(module.body[-1], _ast.Expr) else None
        codes = [compile(module, name, "exec", FLAGS, dont_inherit=True)]
        if last:
            codes.append(compile(_ast.Expression(last.value), name, "eval", FLAGS, dont_inherit=True))
        is_async = any(code.co_flags & IS_COROUTINE for code in codes)
        value = self.run_in_the_loop(codes) if is_async else [eval(code, self.variables) for code in codes][-1]

        text = None
        if value is not None and not source.rstrip().endswith(";"):
            self.variables["_"] = value
            text = touba_display.show(value)
        touba_display.show_figures()
        return text

    def remember(self, name: str, source: str) -> None:
        """Lets tracebacks, warnings and `inspect` find the lines of a cell."""
        import linecache

        self.sources[name] = source
        linecache.cache[name] = (len(source), None, [line + "\n" for line in source.split("\n")], name)

    def run_in_the_loop(self, codes: list[CodeType]) -> Any:
        """Runs all parts of a cell that awaits in one of them, and gives the value of the last."""
        import asyncio

        async def run_each() -> Any:
            for code in codes:
                value = eval(code, self.variables)
                if code.co_flags & IS_COROUTINE:
                    value = await value
            return value

        # One loop serves every cell, so that what an earlier one has opened can still be awaited.
        if self.loop is None or self.loop.is_closed():
            self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        task = self.loop.create_task(run_each())
        try:
            return self.loop.run_until_complete(task)
        finally:
            if task.cancel():
                self.loop.run_until_complete(asyncio.wait([task]))

    def describe(self, error: BaseException) -> dict[str, str]:
        import traceback

        name = type(error).__name__
        try:
            described = traceback.TracebackException(type(error), error, error.__traceback__)
            # The interpreter's own frames, and the event loop's above the cell, tell the reader nothing.
            frames = [frame for frame in described.stack if not frame.filename.startswith(OWN_DIRECTORY)]
            first = next((index for index, frame in enumerate(frames) if frame.filename in self.sources), len(frames))
            described.stack[:] = frames[first:]
            message, lines = str(described), "".join(described.format())
        except Exception:
            # The cell's own code has a part in this, and may fail.
            message, lines = "", f"{name}\n"
        return {"name": self.cut(name), "message": self.cut(message), "traceback": self.cut(lines)}

    def cut(self, text: str) -> str:
        """Keeps the ends of a long text. By the mark, the supervisor knows where a secret may have been split."""
        limit = self.limits["text"]
        return text if len(text) <= 2 * limit else f"{text[:limit]}\n[touba: cut]\n{text[-limit:]}"

    def publish(self, forms: dict[str, Any]) -> None:
        if not self.interrupts.is_in_a_cell or os.getpid() != self.pid:
            return
        line = encode({"display": list(forms.items())})
        self.result_bytes += max(len(line), self.limits["least_result"])
        if self.result_bytes <= self.limits["results"]:
            self.channel.send(line)

    def offer(self, names: list[str]) -> None:
        """Puts this cell's tools among the variables, in place of the last one's."""
        for name, tool in self.tools.items():
            if self.variables.get(name) is tool:
                del self.variables[name]
        self.tools = {name: self.tool_named(name) for name in names}
        self.variables.update(self.tools)

    def tool_named(self, name: str) -> Callable[..., Any]:
        def tool(*args: Any, **kwargs: Any) -> Any:
            return self.call(name, args, kwargs)

        tool.__name__ = tool.__qualname__ = name
        return tool

    def call(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Calls one of the host's functions. Threads take turns."""
        if not self.interrupts.is_in_a_cell or os.getpid() != self.pid:
            raise RuntimeError("a tool can be called only while a cell runs, and from its own process")
        if len(encode(args, plain)) + len(encode(kwargs, plain)) > self.limits["payload"]:
            raise ValueError(f"the arguments are over the limit of {self.limits['payload']} bytes")
        with self.reading:
            self.calls += 1
            self.flush()
            self.channel.send(
                encode({"call": {"number": self.calls, "name": name, "args": args, "kwargs": kwargs}}, plain)
            )
            while (answer := self.channel.receive()).get("number") != self.calls:
                if "code" in answer:
                    self.early.append(answer)
                    raise RuntimeError("the cell has ended before the tool has returned")
        if "value" in answer["reply"]:
            return answer["reply"]["value"]
        raise exception_named(**answer["reply"]["error"])

    def flush(self) -> None:
        for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
            try:
                stream.flush()  # type: ignore[union-attr]
            except Exception:
                continue


def exception_named(name: str, message: str) -> Exception:
    """Makes the built-in exception of that name, or else a RuntimeError that goes by it."""
    built_in = getattr(builtins, name, None)
    if isinstance(built_in, type) and issubclass(built_in, Exception):
        try:
            return built_in(message)
        except TypeError:
            pass
    error: Exception = type(name, (RuntimeError,), {"__module__": "builtins"})(message)
    return error


def main() -> None:
    interpreter = Interpreter()
    touba_display.connect(interpreter.publish, interpreter.cut)
    vars(builtins).update(display=touba_display.display, __shell__=shell)
    os.environ.setdefault("MPLBACKEND", "module://touba_plots")
    # As in a notebook, a file in the working directory can be imported, but cannot hide the standard library.
    del sys.path[0]
    sys.path.insert(next((index for index, path in enumerate(sys.path) if path.endswith("-packages")), 0), "")
    sys.argv = [""]
    interpreter.serve()


if __name__ == "__main__":
    main()
