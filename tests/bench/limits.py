"""Measures how far a call gets past each sampled limit, and what a staged inventory adds to a call."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TOUBA = str(Path(sys.argv[1]).resolve())
RUNS = 15


def overshoot(kind, processes, flag, limit, unit):
    excess = []
    for _ in range(RUNS):
        Path("count").write_bytes(bytes(8))
        command = [TOUBA, "exec", "--output", "json", "--allow-process", "--rw", "count", flag, f"{limit}{unit}"]
        outcome = json.loads(subprocess.run([*command, "./hog", kind, str(processes)], capture_output=True).stdout)
        assert outcome["error"]["code"] == f"ToolHandler{kind.title()}Exceeded", outcome
        count = int.from_bytes(Path("count").read_bytes(), sys.byteorder)
        used = {"cpu": outcome["usage"]["cpu_ms"], "memory": count, "tasks": count + processes}[kind]
        excess.append(used - limit)
    print(f"| {kind} | {limit} {unit} | {processes} | {statistics.median(excess)} | {max(excess)} |")


def inventories(sizes):
    for size in sizes:
        for index in range(size):
            file = Path(f"code{size}/package{index // 50}/module{index}.py")
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(f"value = {index}\n" * 100)
    Path("tool.py").write_text("def handle(_): pass")
    time.sleep(0.1)
    times = {size: [] for size in sizes}
    for _ in range(RUNS + 1):
        for size in sizes:
            began = time.perf_counter()
            subprocess.run([TOUBA, "call", "tool.py", "--code", f"code{size}"], check=True, capture_output=True)
            times[size].append((time.perf_counter() - began) * 1000)
    base = statistics.median(times[sizes[0]][1:])
    for size, (first, *rest) in times.items():
        median = statistics.median(rest)
        print(f"| {size} | {first:.0f} | {median:.0f} | {median - base:.0f} | {median / base:.1f} |")


source = Path(__file__).resolve().with_name("hog.c")
with tempfile.TemporaryDirectory() as place:
    os.chdir(place)
    os.environ["XDG_CACHE_HOME"] = place
    subprocess.run(["cc", "-O1", "-pthread", "-o", "hog", source], check=True)
    print("| Limit | Set to | Processes | Median excess | Largest excess |")
    for processes in (1, 16, 200):
        overshoot("memory", processes, "--max-memory", 256, "MiB")
    for processes in (1, 16):
        overshoot("cpu", processes, "--max-cpu", 500, "ms")
    for processes in (1, 16) if os.geteuid() == 0 else ():
        overshoot("tasks", processes, "--max-tasks", 512, "")
    print("| Files | First call, ms | Later calls, ms | Added, ms | Against one file |")
    inventories([1, 5000, 50000])
