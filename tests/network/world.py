"""What the tests share: Touba as a command, and servers at the addresses that world.sh has made."""

import contextlib
import http.server
import json
import os
import socket
import ssl
import subprocess
import threading
import time
from pathlib import Path

PUBLIC, PRIVATE = "198.51.99.1", "10.0.0.1"
KEY = "sk-real/0123456789abcdef"
MASK = "*" * len(KEY)
INSTALLED = Path(os.environ["INSTALLED"])
SERVERS = INSTALLED / "servers/bin"
NAMES = "DNS:api.test,DNS:proxy.test,DNS:*.wild.test,DNS:localhost"


def run(*words, env=None):
    """Runs `touba exec` with these flags and this command, and gives its outcome."""
    command = ["touba", "exec", "--output", "json", *map(str, words)]
    done = subprocess.run(command, env={**os.environ, **(env or {})}, stdout=subprocess.PIPE, timeout=120, input=b"")
    return json.loads(done.stdout)


def printed(outcome):
    assert outcome["ok"], outcome
    return outcome["stdout"].strip()


def problems(outcome):
    return [(problem.get("host"), problem["code"]) for problem in outcome.get("network_problems", [])]


def eventually(holds, seconds=30):
    end = time.monotonic() + seconds
    while not holds():
        assert time.monotonic() < end
        time.sleep(0.02)


def is_open(address, port):
    with socket.socket() as probe:
        return probe.connect_ex((address, port)) == 0


@contextlib.contextmanager
def started(*words, address=PUBLIC, port):
    server = subprocess.Popen(words, stdin=subprocess.DEVNULL)
    try:
        eventually(lambda: is_open(address, port))
        yield server
    finally:
        server.terminate()
        server.wait(30)


def certificate(file, *words):
    """Writes a key with its certificate, which without further words signs itself."""
    new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 -keyout -".split()
    Path(file).write_bytes(subprocess.check_output([*new, *words], stderr=subprocess.DEVNULL))
    return file


class Deaf:
    """A port that nothing may reach."""

    def __init__(self, address, port):
        self.listener = socket.create_server((address, port))
        self.listener.setblocking(False)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.listener, contextlib.suppress(BlockingIOError):
            raise AssertionError(f"{self.listener.accept()[1]} has reached it")


class Web(http.server.ThreadingHTTPServer):
    """Repeats each request's `X-Key`. A function in `routes` answers its path by itself."""

    def __init__(self, address, port, chain=None, routes=None):
        self.address_family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self.seen, self.routes, self.context = [], routes or {}, None
        if chain:
            self.context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            self.context.load_cert_chain(chain)
        super().__init__((address, port), Handler)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def server_bind(self):
        """The usual one looks the address up."""
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)

    def finish_request(self, connection, address):
        with contextlib.suppress(OSError):
            with self.context.wrap_socket(connection, True) if self.context else connection as connection:
                super().finish_request(connection, address)


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def answer(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.key = self.headers.get("X-Key", "")
        self.server.seen.append((self.path, self.key))
        self.server.routes.get(self.path, lambda it: it.reply(f"hello {it.key}".encode()))(self)

    do_GET = do_HEAD = do_POST = do_CONNECT = answer

    def reply(self, body, encoding=None):
        self.send_response(200)
        self.send_header("Content-Length", len(body))
        if encoding:
            self.send_header("Content-Encoding", encoding)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
