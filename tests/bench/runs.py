"""runs.py BIN: times admission beside `sha256sum` and a probe, and the verifying of journals of two lengths."""

import hashlib
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOUBA = str(Path(sys.argv[1], "touba").resolve())


def timed(*command):
    began = time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
    return (time.perf_counter() - began) * 1000


def medians(commands, rounds):
    times = [[timed(*command) for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times)]


def edit(name, change):
    value = json.loads(Path(name).read_text())
    change(value)
    Path(name).write_text(json.dumps(value))


def admission():
    files = [Path(f"lib/{n // 100}/m{n}.py") for n in range(5000)]
    for file in files:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"# {file}\n" * 250)
    binding = "tool:orders.review/ReadOrder"
    edit("touba.manifest.json", lambda manifest: manifest["bindings"][binding]["sandbox"].update(code_paths=["lib"]))
    edit("touba.project.json", lambda project: project.pop("entry"))
    timed(TOUBA, "prepare", "--mode", "write")
    plan = ["--run-plan", ".touba/build/hardened/touba.run-plan.json", "--human-checkpoint-out", ".touba/pending"]
    run, digests, probe = medians(
        [[TOUBA, "run", *plan, "--output", "json"], ["sha256sum", *files], [TOUBA, "probe"]], 15
    )
    print(
        f"admission {run:.0f} ms, sha256sum {digests:.0f} ms, probe {probe:.0f} ms: {run / (2 * digests + probe):.2f}"
    )


def lengthen(run, records):
    journal = Path(f".touba/runs/{run}/journal.jsonl")
    line = journal.read_text().splitlines()[0]
    with journal.open("w") as out:
        for seq in range(1, records + 1):
            print(line, file=out)
            last = hashlib.sha256(line.encode()).hexdigest()
            line = json.dumps({"seq": seq, "prev": last, "at": "", "active_ms": 0, "event": "run_resumed"})
    edit(f".touba/heads/{run}.json", lambda head: head.update(records=records, sha256=last))
    return [TOUBA, "journal", "verify", run]


def verifying():
    runs = sorted(os.listdir(".touba/runs"))
    short, long = medians([lengthen(runs[0], 100_000), lengthen(runs[1], 1_000_000)], 5)
    print(f"verify 100,000 records {short:.0f} ms, 1,000,000 records {long:.0f} ms: {long / short:.1f}")


place = tempfile.mkdtemp(dir="/var/tmp")
try:
    os.chdir(place)
    os.environ["XDG_CACHE_HOME"] = f"{place}/cache"
    timed(TOUBA, "init")
    admission()
    verifying()
finally:
    shutil.rmtree(place)
