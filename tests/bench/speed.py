"""speed.py BIN PEERS DOCS: times Touba beside the bare command and other sandboxes, and writes the performance page.

Runs are interleaved, so that each ratio compares like with like.
"""

import json
import os
import platform
import sys
from pathlib import Path

import harness
from harness import BARE, PYTHON, Server, interleaved, runner

BIN, PEERS, DOCS = (Path(argument).resolve() for argument in sys.argv[1:4])
SETTINGS = {
    "srt.json": json.dumps(
        {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
        }
    ),
}


def cold():
    wrappers = {
        "bare": [],
        "bubblewrap": harness.plain_bubblewrap(),
        "sandlock": harness.sandlock(PEERS),
        "firejail": ["firejail", "--quiet", "--noprofile", "--keep-var-tmp", "--net=none", "--seccomp"],
        "sandbox-runtime": [str(PEERS / "node_modules/.bin/srt"), "--settings", "srt.json"],
    }
    actions, missing = {}, []
    for name, wrapper in wrappers.items():
        try:
            runner([*wrapper, *BARE["Python"]])()
            actions.update({(name, job): runner([*wrapper, *command]) for job, command in BARE.items()})
        except (OSError, AssertionError) as error:
            print(f"{name} is left out: {error}", file=sys.stderr)
            missing.append(name)
    actions["Touba, cold", "true"] = runner(["touba", "exec", "--", "true"])
    for job in ("Python", "Node"):
        actions["Touba, cold", job] = runner(["touba", "call", BARE[job][1], "--input", '{"a": 1}'])
    # A sandbox is torn down after its command has returned, which must not be charged to the next.
    return [[*name, *ms] for name, ms in interleaved(actions, rounds=31, pause=0.02).items()], missing


def measure():
    rows, missing = cold()
    median = {(name, job): ms for name, job, ms, _ in rows}
    server = Server()
    server.request("exec", argv=["true"])
    resident, ticks = server.idle_cost()

    for job in ("Python", "Node"):
        # The pause lets the pool fill again.
        rows.append(["Touba, warm", job, *interleaved({"warm": server.caller(BARE[job][1])}, pause=0.1)["warm"]])

    callers = {"bare": runner(BARE["Python"]), "pool": server.caller("tool.py")}
    rates = interleaved({name: harness.repeated(caller, 50) for name, caller in callers.items()}, 5, 0.2)
    measure = "Python calls a second from one caller, default mode, against bare"
    ratios = [[measure, rates["bare"][0] / rates["pool"][0], "at least 0.8"]]
    others = ("bare", "bubblewrap", "Touba, cold")
    if peers := [ms for (name, job), ms in median.items() if job == "Python" and name not in others]:
        measure = "Cold Python call against the fastest peer but bubblewrap"
        ratios.append([measure, median["Touba, cold", "Python"] / min(peers), "below 1"])

    for index in range(50_000):
        file = Path(f"tree/{index // 100}/{index}.txt")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"line {index}\n" * 20)
    search = ["grep", "-rl", "line 49999", "tree"]
    searches = interleaved(
        {"bare": runner(search), "own": runner(["touba", "exec", "--read", "tree", "--", *search])}, 11
    )
    ratios.append(["A search of 50,000 files against bare", searches["own"][0] / searches["bare"][0], "at most 1.3"])
    ratios += [["Idle `serve`: resident MiB", resident, "below 15"], ["Idle `serve`: clock ticks in 2 s", ticks, "0"]]
    return {"rows": rows, "ratios": ratios, "missing": missing}


def table(results):
    cells = {(name, job): f"{median:.1f} / {p99:.1f}" for name, job, median, p99 in results["rows"]}
    lines = ["| Median / p99, ms | `true` | Python | Node |", "| --- | --- | --- | --- |"]
    for name in dict.fromkeys(name for name, _ in cells):
        lines.append(f"| {name} | {' | '.join(cells.get((name, job), '') for job in BARE)} |")
    lines += ["", "| Measure | Result | Target |", "| --- | --- | --- |"]
    lines += [f"| {name} | {value:.2f} | {target} |" for name, value, target in results["ratios"]]
    lines += [
        "",
        f"Measured on {os.cpu_count()} cores of {platform.machine()}, Linux {platform.release().split('-')[0]}.",
    ]
    lines += [f"{name} could not be installed or run." for name in results["missing"]]
    return "\n".join(lines)


def chart(results):
    bars = sorted((median, name) for name, job, median, _ in results["rows"] if job == "Python")
    shapes = ['<text x="10" y="20">One call of a Python tool: median, ms</text>']
    for index, (median, name) in enumerate(bars):
        y, width = 34 + 26 * index, 400 * median / bars[-1][0]
        colour = "#1a7f64" if name.startswith("Touba") else "#9aa4ad"
        shapes.append(f'<text x="130" y="{y + 14}" text-anchor="end">{name}</text>')
        shapes.append(f'<rect x="140" y="{y}" width="{width:.1f}" height="18" fill="{colour}"/>')
        shapes.append(f'<text x="{146 + width:.1f}" y="{y + 14}">{median:.1f}</text>')
    size = f'width="600" height="{44 + 26 * len(bars)}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])


if harness.IS_MEASURING:
    print(json.dumps(measure()))
else:
    results = harness.as_an_ordinary_user(BIN, PYTHON, ["speed.py", BIN, PEERS, DOCS], SETTINGS, {})
    harness.write_between_marks(DOCS / "performance.md", "measured", table(results))
    (DOCS / "performance.svg").write_text(chart(results))
    print(table(results))
