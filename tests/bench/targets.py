"""targets.py BIN PEERS [MEASURE...]: sets Touba against its targets, at this kernel's Landlock ABI and at 4.

If no measure is named, it takes them all and writes the table into the performance page.
"""

import itertools
import json
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from pathlib import Path

import harness
from harness import BARE, FILES, PYTHON, Server, interleaved, repeated, runner

BIN, PEERS = (Path(argument).resolve() for argument in sys.argv[1:3])
#: This has pandas and Ray.
BATCH_PYTHON = f"{PEERS}/batch/bin/python"
WORKERS = len(os.sched_getaffinity(0))


def medians(actions, rounds, pause):
    return {name: median for name, (median, _) in interleaved(actions, rounds, pause).items()}


def faster(measure, theirs, own, target):
    return [measure, theirs / own, own, f"at least {target}"]


def against(measure, own, theirs, target):
    return [measure, own / theirs, own, target]


def warm():
    with closing(Server()) as server:
        for job, target in (("Python", 15), ("Node", 12)):
            # The pause lets the pool fill again.
            ms = medians({"bare": runner(BARE[job]), "warm": server.caller(BARE[job][1])}, 30, 0.08)
            yield faster(f"A warm {job} call: times faster than bare", ms["bare"], ms["warm"], target)


def fork():
    with closing(Server()) as server:
        callers = {size: server.caller("tool.py", reuse="fork", pool=size) for size in (1, 2)}
        callers["bare"] = runner(BARE["Python"])
        ms = medians({name: repeated(caller, 30) for name, caller in callers.items()}, 5, 0.05)
    yield faster("Calls in a row in fork mode: times faster than bare", ms["bare"] / 30, ms[1] / 30, 12)
    yield faster("The same with `pool=2`", ms["bare"] / 30, ms[2] / 30, 12)


def pandas():
    Path("heavy.py").write_text("import pandas\n" + FILES["tool.py"])
    policy = {"sandbox": {"packages": ["pandas"], "interpreter": BATCH_PYTHON}}
    with closing(Server()) as server:
        ms = medians({"trivial": server.caller("tool.py"), "heavy": server.caller("heavy.py", policy=policy)}, 9, 0.6)
    yield against("A warm call that imports pandas, against a trivial one", ms["heavy"], ms["trivial"], "at most 3")


def large():
    Path("large.py").write_text("def handle(call): return [{'n': str(n)} for n in range(1_000_000)]")
    policy = {"secrets": ["KEY"], "grants": ["secret_read"], "max_payload_bytes": 16 << 20}
    with closing(Server()) as server:
        handler = server.request("open", handler="large.py", policy=policy, secrets={"KEY": "a made-up key"})
        answered = []
        reader = threading.Thread(target=lambda: answered.extend((time.perf_counter(), len(it)) for it in server.lines))
        reader.start()
        server.send("call", **handler)
        while not any(length > 1 << 20 for _, length in answered[-50:]):
            server.send("cancel", request=0)
            time.sleep(0.002)
            assert len(answered) < 10_000
    reader.join()
    gap = max(later - earlier for (earlier, _), (later, _) in itertools.pairwise(answered)) * 1000
    whole = (answered[-1][0] - answered[0][0]) * 1000
    yield against("The longest wait of another request, against a call with a result of 15 MB", gap, whole, "")


def cold_floor():
    """Gives a cold `true` with Touba's namespaces and mounts, and none of its work.

    `env` stands for the supervisor and `timeout` for the launcher. There is no policy, no Landlock and no seccomp.
    """
    spy, copy = Path("spy").resolve(), Path("options").resolve()
    spy.write_text(f'#!/bin/sh\ncat "/proc/self/fd/$2" > {copy}\nexec bwrap "$@"\n')
    spy.chmod(0o755)
    subprocess.run(["touba", "exec", "--", "true"], env={**os.environ, "TOUBA_BWRAP_COMMAND": str(spy)}, check=True)
    options = copy.read_text().split("\0")[:-1]
    launcher = os.open("/usr/bin/timeout", os.O_PATH)

    def run():
        # Each `--file DESCRIPTOR PATH` gets the host's file of that path.
        files = {n + 1: os.open(options[n + 2], os.O_RDONLY) for n, word in enumerate(options) if word == "--file"}
        words = [str(files.get(n, word)) for n, word in enumerate(options)]
        command = ["env", "bwrap", *words, f"/proc/self/fd/{launcher}", "9", "/usr/bin/true"]
        subprocess.run(command, pass_fds=[launcher, *files.values()], capture_output=True, check=True)
        for file in files.values():
            os.close(file)

    return run


def cold():
    true = BARE["true"]
    commands = {
        "bare": BARE["Python"],
        "call": ["touba", "call", "tool.py", "--input", '{"a": 1}'],
        "bubblewrap": [*harness.plain_bubblewrap(), *true],
        "exec": ["touba", "exec", "--", "true"],
        "sandlock": [*harness.sandlock(PEERS), *true],
        "landlock": ["touba", "exec", "--mechanism", "seccomp-landlock", "--", "true"],
    }
    # A sandbox is torn down after its command has returned, which must not be charged to the next.
    actions = {name: runner(command) for name, command in commands.items()}
    ms = medians({**actions, "floor": cold_floor()}, 40, 0.02)
    yield against("A cold Python call, against bare", ms["call"], ms["bare"], "at most 1")
    yield against("A cold `true`, against plain bubblewrap", ms["exec"], ms["bubblewrap"], "at most 1.6")
    yield against("Its namespaces and mounts alone, against plain bubblewrap", ms["floor"], ms["bubblewrap"], "")
    for peer in ("sandlock", "bubblewrap"):
        yield against(f"A cold `true` under `seccomp-landlock`, against {peer}", ms["landlock"], ms[peer], "below 1")


def scoring():
    import touba
    from problem import SOLUTIONS, TESTS
    from scorer import share_passed

    timeout = 0.4
    ordinary = [SOLUTIONS[name] for name in ("right", "forgets to sort", "takes the mean")] * 100
    with_runaways = [SOLUTIONS["never ends"] if n % 30 == 15 else it for n, it in enumerate(ordinary)]

    def passes(solution):
        with suppress(subprocess.TimeoutExpired):
            command = [PYTHON, "-c", f"{solution}\n{TESTS}\nunittest.main()"]
            return subprocess.run(command, capture_output=True, timeout=timeout).returncode == 0

    def by_subprocesses(solutions):
        with ThreadPoolExecutor(WORKERS) as threads:
            assert list(threads.map(passes, solutions)).count(True) == solutions.count(SOLUTIONS["right"])

    def by_map(solutions, reuse):
        # The time includes loading the function.
        options = {"reuse": reuse, "timeout": timeout, "interpreter": PYTHON}
        with closing(touba.confine(share_passed, **options)) as score:
            scores = list(score.map(solutions, itertools.repeat(TESTS), return_exceptions=True))
        assert scores.count(1) == solutions.count(SOLUTIONS["right"])

    actions = {
        "subprocesses": lambda: by_subprocesses(ordinary),
        "fork": lambda: by_map(ordinary, "fork"),
        "default": lambda: by_map(ordinary, "none"),
        "subprocesses with runaways": lambda: by_subprocesses(with_runaways),
        "fork with runaways": lambda: by_map(with_runaways, "fork"),
    }
    by_map(ordinary[:3], "fork")
    ms = {name: median for name, (median, _) in interleaved(actions, 2, 0.1, warm_ups=0).items()}
    measure = "`map` over 300 solutions in fork mode: times faster than subprocesses"
    yield faster(measure, ms["subprocesses"], ms["fork"], 8)
    waited = 10 * timeout * 1000 / WORKERS
    theirs, own = (ms[f"{name} with runaways"] - waited for name in ("subprocesses", "fork"))
    yield faster("The same with one runaway in thirty, less the timeouts", theirs, own, 6)
    yield ["The same with no runaway, in the default mode", ms["subprocesses"] / ms["default"], ms["default"], ""]


def run():
    for rules in (10, 1000):
        release, now = (time_a_run(f"{it}-{rules}", it, rules) for it in ("release", "now"))
        measure = (
            f"A hardened run of 1,000 calls, whose tool has {2 * rules:,} lines: times faster than with cold calls"
        )
        yield faster(measure, release, now, 3)


def time_a_run(project, build, rules):
    touba = f"{PEERS}/release/bin/touba" if build == "release" else "touba"
    files = {
        "agent.py": "def handle(run):\n    for n in range(1000): run.call('tool:orders.review/ReadOrder', {'a': n})",
        "tools/read_order.py": "from rules import rule_0\ndef handle(call): return {'sum': rule_0(call['a'])}",
        "tools/rules.py": "".join(f"def rule_{n}(a):\n    return a + {n} if a else [a]\n" for n in range(rules)),
        "src/main.tb": "module orders.review\nlimits run\n    max_run_ms as 300000\n"
        + "".join(f"    max_{it} as 1000\n" for it in ("steps", "tool_calls", "agent_invocations", "provider_calls"))
        + "tool ReadOrder\ntool AssessOrder\ntool IssueRefund\n",
    }
    subprocess.run([touba, "init", project], check=True, capture_output=True)
    for path, text in files.items():
        Path(project, path).write_text(text)
    manifest = json.loads(Path(project, "touba.manifest.json").read_text())
    manifest["bindings"]["tool:orders.review/ReadOrder"]["sandbox"]["code_paths"] = ["tools/rules.py"]
    Path(project, "touba.manifest.json").write_text(json.dumps(manifest))
    subprocess.run([touba, "prepare", "--mode", "write"], cwd=project, check=True, capture_output=True)
    plan = ["--run-plan", ".touba/build/hardened/touba.run-plan.json", "--human-checkpoint-out", ".touba/pending"]
    began = time.perf_counter()
    subprocess.run([touba, "run", *plan], cwd=project, check=True, stdout=subprocess.DEVNULL)
    return (time.perf_counter() - began) * 1000


def on_ray():
    # Ray may call home, so it gets a network of its own.
    script = 'ip link set lo up && exec setpriv --inh-caps=-all --ambient-caps=-all "$@"'
    isolated = ["unshare", "--map-current-user", "--keep-caps", "--net", "sh", "-c", script, "sh"]
    variables = {**os.environ, "PYTHONPATH": os.environ["TOUBA_BENCH_SDK"]}
    ms = json.loads(subprocess.check_output([*isolated, BATCH_PYTHON, "on_ray.py"], env=variables).splitlines()[-1])
    measure = "`map` on Ray, for items of 50 ms: its speed against `map` on the same cores"
    yield faster(measure, ms["local"], ms["ray"], 0.8)


MEASURES = {measure.__name__: measure for measure in (warm, fork, scoring, pandas, large, cold, run, on_ray)}


def table(by_abi):
    lines = ["| Measure | This kernel's ABI | ABI 4 | Target |", "| --- | --- | --- | --- |"]
    for rows in zip(*by_abi):
        cells = [f"{ratio:.2f} ({f'{ms:.1f} ms' if ms < 1000 else f'{ms / 1000:.1f} s'})" for _, ratio, ms, _ in rows]
        lines.append(f"| {rows[0][0]} | {' | '.join(cells)} | {rows[0][3]} |")
    return "\n".join(lines)


named = sys.argv[3:]
if harness.IS_MEASURING:
    sys.path.insert(0, os.environ["TOUBA_BENCH_SDK"])
    print(json.dumps([row for name in named or MEASURES for row in MEASURES[name]()]))
else:
    arguments = ["targets.py", BIN, PEERS, *named]
    ceilings = [{"TOUBA_MAX_LANDLOCK_ABI": abi} for abi in ("", "4")]
    text = table([harness.as_an_ordinary_user(BIN, PYTHON, arguments, {}, ceiling) for ceiling in ceilings])
    if not named:
        harness.write_between_marks(harness.ROOT / "docs/performance.md", "targets", text)
    print(text)
