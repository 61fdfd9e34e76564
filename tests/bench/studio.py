"""studio.py BIN: times pages of Studio's lists of commands and of runs, with 1,000 runs stored and with 100,000."""

import contextlib
import http.client
import json
import os
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOUBA = str(Path(sys.argv[1], "touba").resolve())
TOKEN = os.urandom(16).hex()
REAL = 51
PAGES = ["commands", "commands?before=100", "commands?project=p&command=run", "projects/p/runs"]


def ask(connection, route, body=None):
    connection.request("POST" if body else "GET", f"/api/{route}", body and json.dumps(body), {"X-Studio-Token": TOKEN})
    reply = connection.getresponse()
    text = reply.read()
    assert reply.status == 200, text
    return text


def finish(connection, **order):
    number = json.loads(ask(connection, "commands", {"project": "p", **order}))["id"]
    for _ in range(300):
        if json.loads(ask(connection, f"commands/{number}"))["status"] != "running":
            return number
        time.sleep(0.1)
    raise TimeoutError(order)


@contextlib.contextmanager
def studio(runs):
    """Makes a page of real runs. The rest are copies of one in the database, and empty directories in the project."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as home:
        variables = {"PATH": os.environ["PATH"], "HOME": home, "TOUBA_STUDIO_TOKEN": TOKEN}
        command = [TOUBA, "studio", "--port", "0", "--data-dir", f"{home}/data"]
        with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                connection = http.client.HTTPConnection(process.stdout.readline().decode().split("/")[2])
                ask(connection, "projects", {"name": "p"})
                finish(connection, command="prepare")
                for number in range(runs - REAL):
                    os.mkdir(f"{home}/data/projects/p/.touba/runs/0-{number}")
                real = [finish(connection, command="run", profile="default") for _ in range(REAL)][-1]
                with contextlib.closing(sqlite3.connect(f"{home}/data/studio.db")) as database:
                    database.executescript(f"""
                        WITH RECURSIVE n(i) AS (SELECT {REAL} + 1 UNION ALL SELECT i + 1 FROM n WHERE i < {runs})
                        INSERT INTO commands SELECT NULL, project, command, status, run_id || i, started_at,
                            duration_ms, metadata FROM n, commands WHERE id = {real};
                        INSERT INTO output (command, text) SELECT id,
                            (SELECT group_concat(text, '') FROM output WHERE command = {real})
                            FROM commands WHERE id > {real};""")
                # Studio closes an idle connection. The next request opens a new one.
                connection.close()
                yield connection
            finally:
                process.terminate()


def timed(connection, route):
    began = time.perf_counter()
    text = ask(connection, route)
    elapsed = (time.perf_counter() - began) * 1000
    assert len(json.loads(text)["items"]) == 50
    return elapsed


with studio(1000) as few, studio(100_000) as many:
    for route in PAGES:
        short, long = map(statistics.median, zip(*[(timed(few, route), timed(many, route)) for _ in range(500)]))
        print(f"{route}: 1,000 runs {short:.2f} ms, 100,000 runs {long:.2f} ms: {long / short:.2f}")
