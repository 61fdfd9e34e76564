"""A proxy on the loopback that plays every host itself, so that an agent keeps its API's real name.

Touba uses it as its upstream proxy. It answers CONNECT, speaks TLS under a test authority, and records what arrives.
"""

from __future__ import annotations

import json
import ssl
import subprocess
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import websocket
from model import API_HOSTS, Event, Model


@dataclass(frozen=True)
class Request:
    host: str
    path: str
    headers: str
    body: str


def make_certificates(directory: Path) -> None:
    """Writes ca.pem, and the server.pem and server.key that it vouches for."""

    def make(name: str, *options: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", f"{name}.key"]
        command = ["openssl", "req", "-x509", *key, "-subj", f"/CN=Test {name}", "-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=directory, check=True, capture_output=True)

    make("ca")
    names = "subjectAltName=" + ",".join(f"DNS:{host}" for host in API_HOSTS)
    make("server", "-CA", "ca.pem", "-CAkey", "ca.key", "-addext", names, "-addext", "basicConstraints=CA:FALSE")


def server_sent_event(event: Event) -> str:
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n"


class Proxy(ThreadingHTTPServer):
    def __init__(self, directory: Path, model: Model) -> None:
        super().__init__(("127.0.0.1", 0), Connection)
        self.model = model
        self.hosts: set[str] = set()
        self.requests: list[Request] = []

        make_certificates(directory)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(directory / "server.pem", directory / "server.key")
        address = f"http://127.0.0.1:{self.server_port}"
        self.variables = {"https_proxy": address, "http_proxy": address, "SSL_CERT_FILE": str(directory / "ca.pem")}
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Connection(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server: Proxy
    host = ""  # Set once the connection is a tunnel.

    def handle(self) -> None:
        # An agent that exits drops its connections at any point.
        with suppress(OSError, EOFError):
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_CONNECT(self) -> None:
        self.host = self.path.rpartition(":")[0]
        self.server.hosts.add(self.host)
        if self.host not in API_HOSTS:
            self.send_error(502)
            return
        self.send_response(200)
        self.end_headers()

        # The requests that follow are read from inside the tunnel.
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()
        self.close_connection = False

    def do_GET(self) -> None:
        if not self.host:
            self.server.hosts.add(urlsplit(self.path).netloc)
            self.send_error(502)
        elif self.headers.get("Upgrade", "").lower() == "websocket":
            self.serve_websocket()
        else:
            self.record(self.read_body())
            self.send_error(404)

    do_HEAD = do_GET

    def do_POST(self) -> None:
        if not self.host:
            self.do_GET()
            return
        body = self.read_body()
        self.record(body)
        answer = self.server.model.answer(self.path, body)
        if answer is None:
            self.send_error(404)
        elif isinstance(answer, list):
            self.send_chunks("text/event-stream", [server_sent_event(event) for event in answer])
        else:
            self.send_chunks("application/json", [json.dumps(answer)])

    def serve_websocket(self) -> None:
        self.send_response(101)
        self.send_header("Upgrade", "websocket")
        self.send_header("Connection", "Upgrade")
        self.send_header("Sec-WebSocket-Accept", websocket.accept_key(self.headers["Sec-WebSocket-Key"]))
        self.end_headers()
        self.close_connection = True

        for message in websocket.messages(self.rfile):
            self.record(message)
            for event in self.server.model.answer(self.path, message) or []:
                self.wfile.write(websocket.text_frame(json.dumps(event)))

    def record(self, body: str) -> None:
        self.server.requests.append(Request(self.host, self.path, str(self.headers), body))

    def read_body(self) -> str:
        if self.headers.get("Transfer-Encoding") != "chunked":
            return self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        body = b""
        while True:
            size = int(self.rfile.readline(), 16)
            body += self.rfile.read(size)
            self.rfile.readline()
            if size == 0:
                return body.decode(errors="replace")

    def send_chunks(self, content_type: str, chunks: list[str]) -> None:
        self.send_response(200)
        self.send_header("Content-Type", content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        for chunk in [*chunks, ""]:
            self.wfile.write(f"{len(chunk.encode()):x}\r\n{chunk}\r\n".encode())
