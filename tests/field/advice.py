"""Tests Touba's advice by following it, for each entry of corpus.toml that fails under too narrow a policy.

Each round of `--explain` must suggest a flag that is new and is not refused, until the entry gives the bare result.
And `touba learn` must end with a policy that gives it, in a fresh copy of the project.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shlex
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from account import CorpusError, Result, copy_binaries, run_bare, run_entry
from corpus import Entry, load_entries, load_misses

NARROW = ["--rw", "."]
# Watching slows a program down, and a limit is no matter of advice.
LIMITS = ["--timeout", "80s", "--max-memory", "8G", "--max-tasks", "4096"]
# For a command that writes, the bound `--dev` is also the draft. These entries can be run again and again, so they
# have a bound within which there is something to learn.
NARROW_BOUNDS = {
    "toolz-tests": [*NARROW, "--preset", "system"],
    "matplotlib": NARROW,
    "mypy": NARROW,
    "process-pool": [*NARROW, "--allow-process"],
    "minimist-tests": [*NARROW, "--preset", "npm"],
    "typescript-eslint": [*NARROW, "--preset", "npm"],
    "java": [*NARROW, "--preset", "jvm"],
    "openmp": [*NARROW, "--preset", "make"],
    "git-hooks": [*NARROW, "--preset", "system", "--preset", "git", "--preset", "make"],
}
MAX_ROUNDS = 25
LEARNING_SECONDS = 900
REFUSED = 125

ADVICE = re.compile(r"touba: denied[^:]*: .*: allow with (--.*?)(?: \(careful.*)?\r?$", re.MULTILINE)


class BadAdviceError(Exception):
    """Following the advice did not lead to the bare result."""


def follow_explain(entry: Entry, place: Path, touba: str, bare: Result) -> str:
    flags: list[str] = []
    for rounds in range(MAX_ROUNDS):
        words = [word for flag in flags for word in shlex.split(flag)]
        result = run_entry(entry, place, [touba, "exec", "--explain", *NARROW, *LIMITS, *words, "--"])
        if result.matches(bare):
            return f"{rounds} rounds, {len(flags)} flags{', with --dev' if '--dev' in flags else ''}"
        new = [flag for flag in dict.fromkeys(ADVICE.findall(result.command.stderr)) if flag not in flags]
        if result.command.status == REFUSED or not new:
            raise BadAdviceError(f"--explain is stuck after {' '.join(flags)}\n{result.describe()}")
        flags += new
    raise BadAdviceError(f"--explain needs more than {MAX_ROUNDS} rounds: {' '.join(flags)}")


def follow_learn(entry: Entry, place: Path, touba: str, bare: Result) -> str:
    bound = NARROW_BOUNDS.get(entry.name)
    prefix = [touba, "learn", "--output", "json", *(bound or ["--dev"]), *entry.hosts, *LIMITS, "--"]
    learned = run_entry(replace(entry, after=""), place, prefix, LEARNING_SECONDS).command
    if learned.status != 0:
        raise BadAdviceError(f"learn found no policy.\n{learned.describe()}")
    report = json.loads(learned.stdout)
    with_policy = replace(entry, files=entry.files | {"../policy.json": json.dumps(anchored(report["policy"]))})
    result = run_entry(with_policy, place, [touba, "exec", "--policy", "../policy.json", "--"])
    if not result.matches(bare):
        raise BadAdviceError(f"The learned policy does not work: {report['policy']}\n{result.describe()}")
    return f"{report['runs']} runs{', with --dev' if report['policy'].get('sandbox', {}).get('dev') else ''}"


def anchored(policy: dict[str, dict[str, list[str]]]) -> object:
    """Makes a policy's paths start one directory further up, so that its file need not lie in the project."""
    sandbox = policy.get("sandbox", {})
    for key in ("read_paths", "write_paths", "code_paths", "allowed_commands"):
        if key in sandbox:
            is_name = [key == "allowed_commands" and "/" not in path for path in sandbox[key]]
            sandbox[key] = [
                path if name else str(Path("project", path)) for path, name in zip(sandbox[key], is_name, strict=True)
            ]
    return policy


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory of touba and touba-sandbox")
    parser.add_argument("entries", nargs="*", help="the entries to run; the default is all")
    parser.add_argument("--only", choices=["explain", "learn"], help="follow only this kind of advice")
    arguments = parser.parse_intermixed_args()
    # No policy gives the bare result of a known miss.
    misses = load_misses()
    entries = [entry for entry in load_entries(arguments.entries) if entry.is_in_corpus and entry.name not in misses]
    kinds = {"explain": follow_explain, "learn": follow_learn}
    os.umask(0o022)

    verdicts = []
    with tempfile.TemporaryDirectory(prefix="touba-field-run-", dir="/var/tmp") as directory:
        work = Path(directory)
        work.chmod(0o755)
        touba = str(copy_binaries(arguments.binaries, work))

        def follow(entry: Entry) -> None:
            bare = run_bare(entry, work / entry.name)
            for kind in [arguments.only] if arguments.only else kinds:
                started = time.monotonic()
                try:
                    text = kinds[kind](entry, work / entry.name, touba, bare)
                    verdicts.append(True)
                except (BadAdviceError, CorpusError) as error:
                    text = "FAILED. " + str(error).replace("\n", "\n    ")
                    verdicts.append(False)
                print(f"{entry.name:24} {kind:8} {time.monotonic() - started:5.1f} s  {text}", flush=True)

        with ThreadPoolExecutor(2) as pool:
            list(pool.map(follow, entries))

    print(f"\n{verdicts.count(True)} passed, {verdicts.count(False)} failed")
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
