"""speed.py BIN PEERS DOCS: times Touba beside the bare command and other sandboxes, and writes the performance page.

Runs are interleaved, so that each ratio compares like with like. Root measures as the account in SUDO_USER, or
else as `nobody`, whom firejail turns away.
"""

import json
import os
import platform
import pwd
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BIN, PEERS, DOCS = (Path(argument).resolve() for argument in sys.argv[1:4])
ROUNDS = 100
ACCOUNT = pwd.getpwnam(os.environ.get("SUDO_USER", "nobody"))
AS_USER = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
PYTHON, NODE = "/usr/bin/python3", shutil.which("node", path="/usr/bin") or shutil.which("node")

# The same work everywhere: as a script it parses an input and prints a result, and as a function it is called.
FILES = {
    "tool.py": "def handle(call): return {'sum': call['a'] + 1}\n"
    "if __name__ == '__main__':\n    import json\n    print(json.dumps(handle(json.loads('{\"a\": 1}'))))\n",
    "tool.cjs": "exports.handle = (call) => ({ sum: call.a + 1 });\n"
    "if (require.main === module) console.log(JSON.stringify(exports.handle(JSON.parse('{\"a\": 1}'))));\n",
    "srt.json": json.dumps(
        {
            "network": {"allowedDomains": [], "deniedDomains": []},
            "filesystem": {"denyRead": [], "allowWrite": [], "denyWrite": []},
        }
    ),
}
BARE = {"true": ["/usr/bin/true"], "Python": [PYTHON, "tool.py"], "Node": [NODE, "tool.cjs"]}


def runner(command):
    def run():
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace").strip()[:200]

    return run


def interleaved(actions, rounds=ROUNDS, pause=0.0):
    """Gives the median and the 99th percentile of each action, in ms."""
    times = {name: [] for name in actions}
    for _ in range(rounds + 2):
        for name, action in actions.items():
            time.sleep(pause)
            began = time.perf_counter()
            action()
            times[name].append((time.perf_counter() - began) * 1000)
    return {
        name: (statistics.median(ms[2:]), statistics.quantiles(ms[2:], n=100, method="inclusive")[98])
        for name, ms in times.items()
    }


class Server:
    def __init__(self):
        self.process = subprocess.Popen(["touba", "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)

    def request(self, method, **params):
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        os.write(self.process.stdin.fileno(), line.encode() + b"\n")
        return json.loads(self.process.stdout.readline())["result"]

    def caller(self, handler, **options):
        opened = self.request("open", handler=handler, **options)

        def call():
            assert self.request("call", **opened, input={"a": 1})["value"] == {"sum": 2}

        return call

    def idle_cost(self):
        """Resident MiB, and clock ticks spent in two seconds."""

        def stat():
            return Path(f"/proc/{self.process.pid}/stat").read_text().split()

        before, _, after = stat(), time.sleep(2), stat()
        return int(after[23]) * os.sysconf("SC_PAGE_SIZE") / 2**20, sum(
            int(after[n]) - int(before[n]) for n in (13, 14)
        )


def cold():
    here = os.getcwd()
    bwrap = "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/lib /lib"
    bwrap += f" --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp --ro-bind {here} {here}"
    wrappers = {
        "bare": [],
        "bubblewrap": bwrap.split(),
        "sandlock": [str(PEERS / "bin/sandlock"), "run", *(f"-r{path}" for path in ("/usr", "/etc", here)), "--"],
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

    ratios = []
    for job, target in (("Python", "10"), ("Node", "8")):
        # The pause lets the pool fill again.
        warm = interleaved({"bare": runner(BARE[job]), "warm": server.caller(BARE[job][1])}, pause=0.1)
        rows.append(["Touba, warm", job, *warm["warm"]])
        ratios.append(
            [f"Warm {job} call: times faster than bare", warm["bare"][0] / warm["warm"][0], f"at least {target}"]
        )

    def repeated(action):
        return lambda: [action() for _ in range(50)]

    callers = {"bare": runner(BARE["Python"]), "pool": server.caller("tool.py")}
    callers["fork"] = server.caller("tool.py", reuse="fork")
    rates = interleaved({name: repeated(caller) for name, caller in callers.items()}, 5, 0.2)
    for name, label, target in (("fork", "fork mode", 5), ("pool", "default mode", 0.8)):
        measure = f"Python calls a second from one caller, {label}, against bare"
        ratios.append([measure, rates["bare"][0] / rates[name][0], f"at least {target}"])
    peers = [
        ms
        for (name, job), ms in median.items()
        if job == "Python" and name not in ("bare", "bubblewrap", "Touba, cold")
    ]
    own = median["Touba, cold", "Python"]
    ratios.append(["Cold Python call against bare", own / median["bare", "Python"], "at most 1.2"])
    ratios += (
        [["Cold Python call against the fastest peer but bubblewrap", own / min(peers), "below 1"]] if peers else []
    )
    ratios.append(
        ["Cold `true` against bubblewrap", median["Touba, cold", "true"] / median["bubblewrap", "true"], "at most 1.8"]
    )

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


def main():
    if "TOUBA_BENCH_MEASURING" in os.environ:
        return print(json.dumps(measure()))
    with tempfile.TemporaryDirectory(dir="/var/tmp") as place:
        os.chmod(place, 0o777)
        for source in (BIN / "touba", BIN / "touba-sandbox", __file__):
            shutil.copy(source, place)
        for name, text in FILES.items():
            Path(place, name).write_text(text)
        path = f"{place}:/usr/bin:/bin:{Path(NODE).parent}"
        variables = {"PATH": path, "HOME": place, "LANG": "C.UTF-8", "TOUBA_BENCH_MEASURING": "1"}
        command = [PYTHON, "speed.py", place, PEERS, place]
        results = json.loads(subprocess.check_output(command, cwd=place, env=variables, **AS_USER))
    page = DOCS / "performance.md"
    marked = f"<!-- measured -->\n{table(results)}\n<!-- end -->"
    page.write_text(re.sub(r"<!-- measured -->.*<!-- end -->", lambda _: marked, page.read_text(), flags=re.S))
    (DOCS / "performance.svg").write_text(chart(results))
    print(table(results))


main()
