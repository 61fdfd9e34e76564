"""What the benchmarks of calls share: the tool that they time, how they time it, and the account that they use."""

import json
import os
import pwd
import re
import shutil
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

ROUNDS = 100
ROOT = Path(__file__).resolve().parent.parent.parent
IS_MEASURING = "TOUBA_BENCH_MEASURING" in os.environ
ACCOUNT = pwd.getpwnam(os.environ.get("SUDO_USER", "nobody"))
AS_USER = {"user": ACCOUNT.pw_uid, "group": ACCOUNT.pw_gid, "extra_groups": []} if os.geteuid() == 0 else {}
PYTHON, NODE = "/usr/bin/python3", shutil.which("node", path="/usr/bin") or shutil.which("node")

# The same work everywhere: as a script it parses an input and prints a result, and as a function it is called.
FILES = {
    "tool.py": "def handle(call): return {'sum': call['a'] + 1}\n"
    "if __name__ == '__main__':\n    import json\n    print(json.dumps(handle(json.loads('{\"a\": 1}'))))\n",
    "tool.cjs": "exports.handle = (call) => ({ sum: call.a + 1 });\n"
    "if (require.main === module) console.log(JSON.stringify(exports.handle(JSON.parse('{\"a\": 1}'))));\n",
}
BARE = {"true": ["/usr/bin/true"], "Python": [PYTHON, "tool.py"], "Node": [NODE, "tool.cjs"]}


def runner(command):
    def run():
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
        assert done.returncode == 0, done.stderr.decode(errors="replace").strip()[:200]

    return run


def interleaved(actions, rounds=ROUNDS, pause=0.0, warm_ups=2):
    """Gives the median and the 99th percentile of each action, in ms."""
    times = {name: [] for name in actions}
    for _ in range(rounds + warm_ups):
        for name, action in actions.items():
            time.sleep(pause)
            began = time.perf_counter()
            action()
            times[name].append((time.perf_counter() - began) * 1000)
    return {
        name: (statistics.median(ms[warm_ups:]), statistics.quantiles(ms[warm_ups:], n=100, method="inclusive")[98])
        for name, ms in times.items()
    }


def repeated(action, count):
    return lambda: [action() for _ in range(count)]


class Server:
    def __init__(self):
        self.process = subprocess.Popen(["touba", "serve"], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
        self.lines = self.process.stdout

    def send(self, method, **params):
        line = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
        os.write(self.process.stdin.fileno(), line.encode() + b"\n")

    def request(self, method, **params):
        self.send(method, **params)
        return json.loads(self.lines.readline())["result"]

    def caller(self, handler, **options):
        opened = self.request("open", handler=handler, **options)

        def call():
            assert self.request("call", **opened, input={"a": 1})["value"] == {"sum": 2}

        return call

    def close(self):
        self.process.stdin.close()
        self.process.wait()

    def idle_cost(self):
        """Resident MiB, and clock ticks spent in two seconds."""

        def stat():
            return Path(f"/proc/{self.process.pid}/stat").read_text().split()

        before, _, after = stat(), time.sleep(2), stat()
        return int(after[23]) * os.sysconf("SC_PAGE_SIZE") / 2**20, sum(
            int(after[n]) - int(before[n]) for n in (13, 14)
        )


def plain_bubblewrap():
    here = os.getcwd()
    bwrap = "bwrap --unshare-all --die-with-parent --new-session --ro-bind /usr /usr --symlink usr/lib /lib"
    return f"{bwrap} --symlink usr/lib64 /lib64 --proc /proc --dev /dev --tmpfs /tmp --ro-bind {here} {here}".split()


def sandlock(peers):
    return [f"{peers}/bin/sandlock", "run", *(f"-r{path}" for path in ("/usr", "/etc", os.getcwd())), "--"]


def as_an_ordinary_user(binaries, python, arguments, files, variables):
    """Runs a benchmark again in a directory of its own, and gives the JSON that it prints.

    Root measures as the account in SUDO_USER, or else as `nobody`, whom firejail turns away.
    """
    with tempfile.TemporaryDirectory(dir="/var/tmp") as top:
        place = Path(top, "work")
        shutil.copytree(ROOT / "tests/bench", place)
        shutil.copytree(ROOT / "examples/scoring", place, dirs_exist_ok=True)
        shutil.copytree(ROOT / "sdk/python/src", f"{top}/sdk")
        # pip compiles what it installs.
        subprocess.run([python, "-m", "compileall", "-q", f"{top}/sdk"], check=True)
        for name in ("touba", "touba-sandbox"):
            shutil.copy(binaries / name, top)
        for name, text in {**FILES, **files}.items():
            (place / name).write_text(text)
        for directory in (top, place):
            os.chmod(directory, 0o755)
            os.chown(directory, AS_USER.get("user", -1), AS_USER.get("group", -1))
        path = f"{top}:/usr/bin:/bin:{Path(NODE).parent}"
        own = {
            "PATH": path,
            "HOME": top,
            "LANG": "C.UTF-8",
            "TOUBA_BENCH_MEASURING": "1",
            "TOUBA_BENCH_SDK": f"{top}/sdk",
        }
        return json.loads(subprocess.check_output([python, *arguments], cwd=place, env={**own, **variables}, **AS_USER))


def write_between_marks(page, mark, text):
    marked = f"<!-- {mark} -->\n{text}\n<!-- end -->"
    page.write_text(re.sub(f"<!-- {mark} -->.*?<!-- end -->", lambda _: marked, page.read_text(), flags=re.S))
