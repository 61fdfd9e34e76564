"""soak.py BIN CALLS: makes so many mixed calls through one server, and fails if it has kept anything of them.

What the server holds is measured at rest, after each tenth of the calls. The last measure is compared with the first.
"""

import collections
import json
import os
import random
import sys
import time
from pathlib import Path

import harness

BIN, CALLS = Path(sys.argv[1]).resolve(), int(sys.argv[2])
IN_FLIGHT = 2 * len(os.sched_getaffinity(0))
TOOL = """import os, time
def handle(code):
    exec(code)
    return {'sum': 2}
"""
FILES = {"mixed.py": TOOL, **{f"m{number}.py": "" for number in range(400)}}
#: What a function is asked to do, how often, and the code with which it must fail.
WORK = [
    ("", 890, None),
    ("open(os.environ['TMPDIR'] + '/left', 'w').write('x' * 9999)", 50, None),
    ("1 / 0", 40, "ToolHandlerProcessError"),
    ("print('x' * 99999)", 10, None),
    ("os.abort()", 5, "ToolHandlerProcessError"),
    ("os.fork() or time.sleep(600)", 4, None),
    ("time.sleep(600)", 1, "ToolHandlerTimeout"),
]
#: How often each kind of request is made. A fork is the cheapest call, by far.
KINDS = {
    "fork": 9700,
    "warm": 120,
    "node": 40,
    "cold": 40,
    "exec": 60,
    "refused": 30,
    "reopen": 5,
    "lasting": 4,
    "edit": 1,
}
POLICY = {"grants": ["process"]}


class Soak:
    def __init__(self):
        self.server, self.dice = harness.Server(), random.Random(21)
        self.numbers, self.expected, self.made = iter(range(2, 2**62)), {}, collections.Counter()
        many = {**POLICY, "sandbox": {"code_paths": list(FILES)}}
        self.ids = {
            "fork": self.server.request("open", handler="mixed.py", policy=POLICY, reuse="fork", pool=IN_FLIGHT),
            "warm": self.server.request("open", handler="mixed.py", policy=many),
            "node": self.server.request("open", handler="tool.cjs"),
        }

    def send(self, code, method, **params):
        number = next(self.numbers)
        self.expected[number] = code
        line = json.dumps({"jsonrpc": "2.0", "id": number, "method": method, "params": params})
        os.write(self.server.process.stdin.fileno(), line.encode() + b"\n")

    def receive_until(self, left):
        while len(self.expected) > left:
            answer = json.loads(self.server.lines.readline())
            assert (answer["result"].get("error") or {}).get("code") == self.expected.pop(answer["id"]), answer

    def make(self, kind):
        self.made[kind] += 1
        [(work, _, code)] = self.dice.choices(WORK, [weight for _, weight, _ in WORK])
        timeout = {"timeout_ms": 30} if code == "ToolHandlerTimeout" else {}
        if kind in ("fork", "warm"):
            self.send(code, "call", **self.ids[kind], input=work, **timeout)
        elif kind == "node":
            self.send(None, "call", **self.ids[kind], input={"a": 1})
        elif kind == "cold":
            self.send(code, "call", handler="mixed.py", policy=POLICY, input=work, **timeout)
        elif kind == "exec":
            self.send(None, "exec", argv=["true"])
        elif kind == "refused":
            self.send("HandlerSandboxPathInvalid", "call", handler="absent.py")
        else:
            self.receive_until(0)
            getattr(self, kind)()

    def reopen(self):
        handler = self.server.request("open", handler="tool.py", reuse=self.dice.choice(["none", "fork"]))
        assert self.server.request("call", **handler, input={"a": 1})["ok"]
        self.server.request("close", **handler)

    def lasting(self):
        sandbox = {"id": self.server.request("sandbox.open")["id"]}
        assert self.server.request("sandbox.exec", **sandbox, command=["true"])["exit_code"] == 0
        self.server.request("sandbox.close", **sandbox)

    def edit(self):
        """This stages the code anew each time, so the cache has to evict."""
        Path("draft").write_text(f"version = {self.made['edit']:09}")
        Path("draft").replace("m0.py")
        self.make("warm")

    def measure(self):
        for kind in self.ids:
            self.make(kind)
        self.receive_until(0)
        # Pools fill again, and idle threads end.
        time.sleep(12)
        own = Path(f"/proc/{self.server.process.pid}")
        family = descendants(own)
        cache = [path for path in Path("~/.cache/touba").expanduser().rglob("*")]
        return {
            "descriptors": len(list((own / "fd").iterdir())),
            "threads": len(list((own / "task").iterdir())),
            "processes": len(family),
            "mounts": sum((process / "mountinfo").read_text().count("\n") for process in [own, *family]),
            "watches": sum(path.read_text().count("inotify wd") for path in (own / "fdinfo").iterdir()),
            "cache entries": len(cache),
            "server KiB": resident_kib(own),
            "sandboxes KiB": sum(map(resident_kib, family)),
        }


def descendants(process):
    lists = [(thread / "children").read_text() for thread in (process / "task").iterdir()]
    children = [Path("/proc", child) for child in " ".join(lists).split()]
    return [member for child in children for member in (child, *descendants(child))]


def resident_kib(process):
    return int((process / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") // 1024


def soak():
    run, measures, began = Soak(), [], time.monotonic()
    # The cache is filled to its bound first, so that all later growth is a leak.
    for _ in range(70):
        run.make("edit")
    for tenth in range(1, 11):
        while run.made.total() < CALLS * tenth // 10:
            run.make(*run.dice.choices(list(KINDS), list(KINDS.values())))
            run.receive_until(IN_FLIGHT - 1)
        measures.append(run.measure())
        print(f"{run.made.total():,} calls, {time.monotonic() - began:.0f} s: {measures[-1]}", file=sys.stderr)
    run.server.close()
    print(dict(run.made), file=sys.stderr)
    return measures


if harness.IS_MEASURING:
    print(json.dumps(soak()))
else:
    ceiling = {"TOUBA_MAX_LANDLOCK_ABI": "4"}
    first, *_, last = harness.as_an_ordinary_user(BIN, harness.PYTHON, ["soak.py", BIN, str(CALLS)], FILES, ceiling)
    # An allocator keeps some of what it is given back.
    grown = [name for name in first if last[name] > first[name] * (1.25 if name.endswith("KiB") else 1)]
    sys.exit(f"These have grown: {', '.join(grown)}" if grown else print("Nothing has grown."))
