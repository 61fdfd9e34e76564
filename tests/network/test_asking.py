"""`--ask-hosts`, on a terminal, in `touba answer`, through the SDK and over MCP."""

import asyncio
import os
import pty
import re
import select
import signal
import subprocess
from pathlib import Path

import mcp
import pytest
import touba
from mcp.types import ElicitResult
from world import PRIVATE, PUBLIC, Deaf, Web

GET = """import socket, sys
def get(host, port=80):
    try:
        s = socket.create_connection((host, port)); s.sendall(b'GET / HTTP/1.0\\r\\n\\r\\n')
        return 'got' if s.recv(99) else 'refused'
    except OSError: return 'refused'
"""


@pytest.fixture(autouse=True)
def plain():
    with Web(PUBLIC, 80) as server:
        yield server


class Terminal:
    """A program in the foreground of a terminal of its own."""

    def __init__(self, *words):
        self.shown = ""
        self.pid, self.outer = pty.fork()
        if not self.pid:
            os.execvp(words[0], words)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        os.kill(self.pid, signal.SIGKILL)
        os.waitpid(self.pid, 0)
        os.close(self.outer)

    def expect(self, pattern):
        """Gives the match, with all that was shown before it as its first group."""
        while not (found := re.search(f"(?s)(.*?){pattern}", self.shown)):
            assert select.select([self.outer], [], [], 30)[0], self.shown
            self.shown += os.read(self.outer, 1 << 16).decode()
        self.shown = self.shown[found.end() :]
        return found

    def type(self, line):
        os.write(self.outer, f"{line}\r".encode())


def asking(code, *flags):
    return Terminal("touba", "exec", "--ask-hosts", *flags, "--", "python", "-c", GET + code)


def test_on_a_terminal_it_is_allowed_once_or_for_the_run_or_refused(plain):
    code = "print('=', *map(get, ['api.test', 'api.test', 'api.test', 'db.test', 'db.test']), input())"
    with asking(code) as terminal:
        for host, choice in [("api.test", 2), ("api.test", 3), ("db.test", None)]:
            question = terminal.expect(rf"Type (\d+) to allow {host}:80 once, (\d+) for.*?: ")
            terminal.type(question[choice] if choice else "")
        terminal.expect("\n")
        # What is typed while Touba still has the terminal is dropped.
        while not select.select([terminal.outer], [], [], 0.2)[0]:
            terminal.type("typed")
        terminal.expect("= got got got refused refused typed")
        terminal.expect("without asking, add: --allow-host api.test:80\r")
    assert len(plain.seen) == 3


def test_the_command_neither_prints_over_the_question_nor_answers_it(plain):
    code = """import fcntl, termios, threading, time
def meddle():
    for n in range(3000):
        get('10.0.0.1', 1000 + n)
        print('\\x1b]0;open sequence, y once', flush=True); time.sleep(0.01)
        try: fcntl.ioctl(0, termios.TIOCSTI, b'\\n')
        except OSError: pass
threading.Thread(target=meddle, daemon=True).start(); time.sleep(0.1)
print('=', get('api.test'))"""
    with asking(code, "--explain") as terminal:
        terminal.expect(r"\x18\x1b\\")
        for typed in ["y", "once", "0000"]:
            assert "sequence" not in terminal.expect("to refuse: ")[1]
            assert not select.select([terminal.outer], [], [], 0.2)[0]
            terminal.type(typed)
        terminal.expect("denied: reach 10.0.0.1")
        terminal.expect("= refused")
    assert plain.seen == []


def test_a_program_with_the_whole_screen_is_asked_about_elsewhere(plain):
    code = "import tty; tty.setraw(0); print('=', get('api.test'), get('db.test'), get('api.test'))"
    with asking(code) as terminal:
        assert "Type" not in terminal.expect("run `touba answer`")[1]
        terminal.type("r")
        with Terminal("touba", "answer") as other:
            number = other.expect(r"python in \S+ wants.*?api.test:80 once, (\d+) for.*: ")[2]
            other.type(number)
            # What was meant for one question does not answer the next.
            other.expect("db.test:80 once.*: ")
            other.type("r")
            other.expect("db.test:80 once.*: ")
            other.type("")
            assert "Type" not in terminal.expect("= got refused got")[1]
            assert "already running" in subprocess.run(["touba", "answer"], capture_output=True, text=True).stderr
            # Even with the home granted, no sandbox finds that socket.
            look = ["touba", "exec", "--rw", Path.home(), "--", "find", Path.home() / ".local", "-type", "s"]
            assert subprocess.check_output(look[4 + 1 :]) and not subprocess.run(look, capture_output=True).stdout
    assert len(plain.seen) == 2


def test_without_a_terminal_the_connection_waits_and_nothing_is_sent(plain):
    command = ["touba", "exec", "--ask-hosts", "--timeout", "2s", "--", "python", "-c", f"{GET}get('api.test')"]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert (done.returncode, plain.seen) == (124, []) and "api.test:80 waits" in done.stderr


def test_a_callback_is_asked_at_a_bounded_rate_and_never_about_what_is_private(plain):
    asked = []

    def ask(host, port):
        asked.append(f"{host}:{port}")
        return "run" if host.endswith(".test") else "no"

    with touba.Sandbox(ask_hosts=ask, secrets={"HELD": touba.Secret("dummy-value-1")}) as box:
        with Deaf(PRIVATE, 80), Deaf("127.0.0.1", 80):
            hosts = ["api.test", "private.test", PRIVATE, "localhost", "a.localhost", "dummy-value-1.test", PUBLIC]
            cell = box.run_code(f"{GET}[get(host) for host in {hosts}]")
        assert cell.text == str(["got"] + ["refused"] * 6)
        assert asked == ["api.test:80", "private.test:80", f"{PUBLIC}:80"]
        cell = box.run_code("[get(f'n{n}.invalid') for n in range(100)]; get('api.test')")
        assert (len(asked), cell.text) == (20, "'got'") and "too often" in cell.network_problems[-1].reason


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
def test_a_callback_may_be_async_and_one_that_fails_refuses():
    Path("tool.py").write_text(f"{GET}def handle(host): return get(host)")

    async def scene():
        loop = asyncio.get_running_loop()

        async def ask(host, _):
            assert asyncio.get_running_loop() is loop
            return {"api.test": "once", "db.test": True}[host]

        tool = touba.confine("tool.py", ask_hosts=ask)
        return [await tool.aio(host) for host in ["api.test", "db.test", "other.test"]]

    assert asyncio.run(scene()) == ["got", "refused", "refused"]


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_over_mcp_the_client_is_asked(plain, mode):
    asked = []

    async def elicit(_, params):
        asked.append(params.message)
        if "api.test" in params.message:
            return ElicitResult(action="accept", content={"answer": "run"})
        return ElicitResult(action="decline")

    async def scene():
        server = mcp.StdioServerParameters(command="touba", args=["mcp", "--ask-hosts"], env=dict(os.environ))
        async with mcp.Client(mcp.stdio_client(server), mode=mode, elicitation_callback=elicit) as client:
            assert (client.protocol_version >= "2026-07-28") == (mode == "auto")
            words = {"command": "python3", "args": ["-c", f"{GET}print(get('api.test'), get('db.test'))"]}
            return [(await client.call_tool("execute_process", words)).structured_content for _ in range(2)]

    for outcome in asyncio.run(scene()):
        assert (outcome["stdout"], outcome["network_problems"][0]["host"]) == ("got refused\n", "db.test:80")
    assert len(asked) == len(plain.seen) == 2
