"""A plain socket, with no proxy setting, is held to the same rules as a client of the proxy."""

import contextlib
import os
import socket
import struct
import subprocess
import threading
import urllib.request
from pathlib import Path

import pytest
import touba
from world import PRIVATE, PUBLIC, Deaf, Web, is_open, printed, problems, run

pytestmark = pytest.mark.usefixtures("each_abi")

HELPERS = """import errno, os, socket, ssl, sys
def get(host, port, name=None):
    try:
        s = socket.create_connection((host, port), 10)
        if name: s = ssl.create_default_context().wrap_socket(s, server_hostname=name)
        s.sendall(f'GET / HTTP/1.0\\r\\nX-Key: {os.environ.get("KEY", "")}\\r\\n\\r\\n'.encode())
        return s.makefile().read().split('\\n')[-1].strip()
    except ssl.SSLError as error: return error.reason
    except socket.gaierror: return 'unknown'
    except OSError as error: return errno.errorcode[error.errno]
"""


def python(hosts, code, *flags):
    return run(*(f"--allow-host={host}" for host in hosts), *flags, "--", "python", "-c", HELPERS + code)


def test_names_wildcards_and_addresses_at_any_port(web):
    hosts = ["api.test", "*.wild.test", f"{PRIVATE}:81", "[2600::1]:82"]
    code = f"""print(get('api.test', 80), get('API.test.', 443, 'api.test'), get('a.wild.test', 443, 'a.wild.test'),
        get('{PRIVATE}', 81), get('2600::1', 82), get('::ffff:{PRIVATE}', 81))"""
    with Web(PUBLIC, 80), Web(PRIVATE, 81), Web("2600::1", 82):
        outcome = python(hosts, code)
    assert (printed(outcome), problems(outcome)) == (" ".join(["hello"] * 6), [])


def test_what_is_not_listed_receives_nothing_and_is_named(web):
    code = f"""print(get('other.test', 80), get('api.test', 81), get('{PUBLIC}', 80), get('private.wild.test', 80),
        get('127.0.0.1', 80), get('api.test', 443, 'a.wild.test'), get('api.test', 8000))
print(socket.gethostbyname('never-dialled.wild.test').startswith('198.19.'))
try:
    socket.socket(socket.AF_INET, socket.SOCK_DGRAM).sendto(b'x', ('127.0.0.53', 53))
    print(len(open('/proc/self/net/route').readlines()) - 1, 'routes')
except PermissionError: print('no UDP')"""
    with contextlib.ExitStack() as stack:
        for address, port in [(PUBLIC, 80), (PUBLIC, 81), (PRIVATE, 80), ("127.0.0.1", 80)]:
            stack.enter_context(Deaf(address, port))
        name_server = stack.enter_context(socket.socket(socket.AF_INET, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK))
        name_server.bind(("127.0.0.53", 53))
        outcome = python(["api.test", "*.wild.test", "api.test:8000"], code, "--allow-process")
        with pytest.raises(BlockingIOError):
            name_server.recv(512)
        # An allowed connection does make the look-up.
        python(["*.wild.test"], "socket.create_connection(('dialled.wild.test', 80))")
        assert b"dialled" in name_server.recv(512)
    failures = "unknown ENETUNREACH ENETUNREACH EACCES ECONNREFUSED TLSV1_ALERT_ACCESS_DENIED ECONNREFUSED"
    last = "no UDP" if outcome["mechanism"] == "seccomp-landlock" else "0 routes"
    assert (printed(outcome), web.seen) == (f"{failures}\nTrue\n{last}", [])
    assert problems(outcome) == [
        ("other.test", "unlisted"),
        ("api.test:81", "unlisted"),
        (f"{PUBLIC}:80", "unlisted"),
        ("private.wild.test:80", "private"),
        ("localhost:80", "unlisted"),
        ("api.test:443", "wrong_name"),
        ("api.test:8000", "failed"),
    ]


def test_the_call_keeps_its_own_ports():
    code = """import http.server, threading, urllib.request
class Own(http.server.BaseHTTPRequestHandler):
    def do_GET(self): self.send_response(200); self.end_headers(); self.wfile.write(b'own')
print(get('localhost', 8000), get('localhost', 8001))
for port in 8000, 8001:
    threading.Thread(target=http.server.HTTPServer(('', port), Own).serve_forever, daemon=True).start()
    print(get('127.0.0.1', port), urllib.request.urlopen(f'http://localhost:{port}').read().decode())
print(get('api.test', 8000))"""
    with Web("127.0.0.1", 8000), Web(PUBLIC, 8000):
        outcome = python(["localhost:8000", "api.test:8000"], code)
    assert (printed(outcome), problems(outcome)) == ("hello ECONNREFUSED\nown own\nown own\nhello", [])


def test_explain_gives_the_flag_that_helps():
    for host, address, flag in [("db.test", PUBLIC, "db.test:5432"), ("127.0.0.1", "127.0.0.1", "localhost:5432")]:
        code = f"print(get('{host}', 5432))"
        with Web(address, 5432):
            command = ["touba", "exec", "--explain", "--", "python", "-c", HELPERS + code]
            said = subprocess.run(command, capture_output=True, text=True).stderr
            assert [line for line in said.splitlines() if "reach" in line] == [
                f"touba: denied: reach {flag}: allow with --allow-host {flag}"
            ]
            assert printed(python([flag], code)) == "hello"


def test_refused_names_are_bounded_and_redacted_and_a_function_needs_error_detail():
    code = "for n in range(500): get(f'n{n}.test', 80)\nget(os.environ['HELD'] + '.test', 80)"
    outcome = run("--secret", "HELD", "--", "python", "-c", HELPERS + code, env={"HELD": "Dummy-Value-123"})
    assert [host for host, _ in problems(outcome)] == [*(f"n{n}.test" for n in range(481, 500)), "[redacted]"]
    said = subprocess.run(["touba", "exec", "--", "curl", "-s", "other.test"], capture_output=True, text=True).stderr
    assert "--allow-host other.test allows it" in said

    Path("tool.py").write_text("import socket\ndef handle(name): socket.create_connection((name, 80))")
    for hosts in [[], ["api.test"]]:
        for detail, named in [("none", []), ("message", ["payload.test"])]:
            with pytest.raises(touba.ToubaError) as failure:
                touba.confine("tool.py", allow_hosts=hosts, error_detail=detail)("payload.test")
            assert [problem.host for problem in failure.value.network_problems] == named
            assert ("payload" in str(failure.value)) == bool(named)
    with touba.Sandbox() as box:
        assert box.run_code("import socket; socket.gethostbyname('a.test')").network_problems[0].host == "a.test"
        assert (
            box.exec("python -c 'import socket; socket.gethostbyname(\"b.test\")'").network_problems[0].host == "b.test"
        )
        assert box.exec("true").network_problems == []


def test_a_published_port_is_on_the_loopback_alone_and_leads_only_in():
    serve = """import http.server as h; print(get('127.0.0.1', 9000))
s = h.HTTPServer(('', 8000), h.SimpleHTTPRequestHandler)
"""
    command = [
        "touba",
        "exec",
        "--publish",
        "0:8000",
        "--",
        "python",
        "-uc",
        f"{HELPERS}{serve}print(); s.handle_request()",
    ]
    with Deaf("127.0.0.1", 9000), subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        port = int(server.stderr.readline().decode().strip(".\n").rpartition(":")[2])
        assert [server.stdout.readline(), server.stdout.readline()] == [b"ECONNREFUSED\n", b"\n"]
        assert not is_open(PUBLIC, port) and not is_open("127.0.0.1", 8000)
        assert "cannot listen" in run("--publish", f"{port}:1", "--", "true")["error"]["message"]
        assert urllib.request.urlopen(f"http://127.0.0.1:{port}").status == 200
    assert server.returncode == 0 and not is_open("127.0.0.1", port)


def test_a_sandbox_publishes_at_once_or_later_and_never_its_proxy():
    with touba.Sandbox(publish=[8000], allow_hosts=["api.test"]) as box:
        box.write("index.html", "inside")
        for port, address in [(8000, "127.0.0.1"), (8001, "::1")]:
            box.spawn(["python", "-um", "http.server", str(port), "--bind", address]).read(30)
        later = box.publish(8001)
        assert (box.publish(8000), box.publish(8001)) == (8000, later)
        for port in [8000, later]:
            assert urllib.request.urlopen(f"http://127.0.0.1:{port}").read() == b"inside"
        with pytest.raises(ValueError, match="proxy"):
            box.publish(61080)
    assert not is_open("127.0.0.1", 8000) and not is_open("127.0.0.1", later)


def test_a_transfer_that_breaks_off_does_not_look_complete():
    def reset(it):
        it.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        os.close(it.connection.detach())
        it.close_connection = True

    with Web(PUBLIC, 80, routes={"/": reset}), Web(PUBLIC, 81):
        assert (
            printed(python(["api.test", "api.test:81"], "print(get('api.test', 80), get('api.test', 81))"))
            == "ECONNRESET hello"
        )
        through_the_proxy = run("--allow-host", "api.test", "--", "curl", "-sSp", "http://api.test")
        assert "reset by peer" in through_the_proxy["stderr"]


def test_large_transfers_arrive_whole_in_both_directions_and_side_by_side():
    code = """import concurrent.futures, threading
def echo(_):
    s, data = socket.create_connection(('api.test', 80)), os.urandom(8 << 20)
    threading.Thread(target=lambda: (s.sendall(data), s.shutdown(socket.SHUT_WR))).start()
    return s.makefile('rb').read() == data
print(set(concurrent.futures.ThreadPoolExecutor(8).map(echo, range(8))))"""

    def echo(connection):
        with connection:
            while data := connection.recv(1 << 20):
                connection.sendall(data)

    with socket.create_server((PUBLIC, 80)) as listener:
        for _ in range(8):
            threading.Thread(target=lambda: echo(listener.accept()[0]), daemon=True).start()
        assert printed(python(["api.test"], code)) == "{True}"
