"""network.py BIN INSTALLED [OLD_BIN]: times a download and PostgreSQL on loopback, directly and from a sandbox.

INSTALLED is what tests/network/install.sh prints. With OLD_BIN, it compares calls without hosts with that build's.
Run it as an ordinary user.
"""

import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

TOUBA = str(Path(sys.argv[1], "touba").resolve())
INSTALLED = Path(sys.argv[2])
ROUND_TRIPS = """import psycopg, statistics, sys, time
cursor = psycopg.connect(host="127.0.0.1", port=sys.argv[1], user="bench", dbname="postgres", autocommit=True).cursor()
def once():
    began = time.perf_counter(); cursor.execute("SELECT 1").fetchone(); return time.perf_counter() - began
print(statistics.median(once() for _ in range(5000)) * 1e6)"""
PART = bytes(1 << 20)


def serve(listener):
    while True:
        with listener.accept()[0] as client:
            parts = int(client.recv(4096).split()[1][1:])
            client.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n" % (parts * len(PART)))
            for _ in range(parts):
                client.sendall(PART)


def download(parts, before=(), words=()):
    """Gives MiB a second, by curl's own clock."""
    curl = ["curl", "-fsp", "-o", "/dev/null", "-w", "%{size_download} %{time_total}", f"http://{host}/{parts}"]
    size, seconds = subprocess.check_output([*before, *curl, *words], env={"PATH": "/usr/bin", "HOME": home}).split()
    assert int(size) == parts * len(PART)
    return parts / float(seconds)


def peak_memory(parts):
    """Of the supervisor, in KiB, as it was last seen."""
    curl = ["curl", "-fsp", "-o", "/dev/null", "--limit-rate", "400M", f"http://{host}/{parts}"]
    process, peak = subprocess.Popen([*confined, *curl], env={"PATH": "/usr/bin", "HOME": home}), 0
    while process.poll() is None:
        words = Path(f"/proc/{process.pid}/status").read_text().split()
        peak = int(words[words.index("VmHWM:") + 1]) if "VmHWM:" in words else peak
    assert process.returncode == 0
    return peak


def round_trips():
    """Gives the microseconds of a query, directly and confined."""
    servers, data = INSTALLED / "servers/bin", f"{home}/data"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    subprocess.run([servers / "initdb", "-A", "trust", "-U", "bench", data], check=True, stdout=subprocess.DEVNULL)
    control = [servers / "pg_ctl", "-s", "-D", data, "-l", "/dev/null", "-o", f"-p {port} -k {home}"]
    subprocess.run([*control, "start"], check=True)
    try:
        client = [INSTALLED / "venv/bin/python", "-c", ROUND_TRIPS, port]
        flags = ["--package", "psycopg", "--package", "psycopg-binary", "--allow-host", f"127.0.0.1:{port}"]
        commands = [client, [TOUBA, "exec", *flags, "--", *client]]
        rounds = [[float(subprocess.check_output(command)) for command in commands] for _ in range(7)]
        return map(statistics.median, zip(*rounds))
    finally:
        subprocess.run([*control, "stop"], check=True)


def against(old, words):
    """Gives the ratio of this build's time to the old one's."""

    def timed(touba):
        began = time.perf_counter()
        subprocess.run([touba, *words], check=True, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
        return time.perf_counter() - began

    new, old = map(statistics.median, zip(*[(timed(TOUBA), timed(old)) for _ in range(400)]))
    return new / old


listener = socket.create_server(("127.0.0.1", 0))
threading.Thread(target=serve, args=[listener], daemon=True).start()
host = f"127.0.0.1:{listener.getsockname()[1]}"
confined = [TOUBA, "exec", "--allow-host", host, "--"]
with tempfile.TemporaryDirectory() as home:
    ways = [((), ()), (confined, ()), (confined, ["--noproxy", "*"])]
    direct, *others = map(statistics.median, zip(*[[download(1024, *way) for way in ways] for _ in range(9)]))
    for name, speed in zip(["through the proxy's variables", "with a plain socket"], others):
        print(f"{name} {speed:.0f} MiB/s, direct {direct:.0f} MiB/s: {speed / direct:.2f}")
    direct, inside = round_trips()
    print(f"a PostgreSQL round trip {inside:.0f} µs, direct {direct:.0f} µs: {inside / direct:.2f}")
    small, large = peak_memory(64), peak_memory(1024)
    print(f"supervisor's peak memory for 1 GiB {large} KiB, for 64 MiB {small} KiB: {large / small:.2f}")
    for old in sys.argv[3:]:
        for words in [["exec", "--", "true"], ["call", "--", "echo", '{"ok": true, "value": 1}']]:
            print(f"{words[0]} without hosts, against the old build: {against(Path(old, 'touba'), words):.3f}")
