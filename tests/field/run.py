"""Runs each entry of corpus.toml bare and then under `touba exec --dev`, and compares the results.

Exits with 1 if a bare run fails, if an entry differs that misses.toml does not list, or if one that it lists matches.
"""

from __future__ import annotations

import argparse
import enum
import os
import pwd
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from corpus import HERE, SERVER, SYSTEM_PATH, Entry, load_entries, load_misses, tool_directory

IS_ROOT = os.getuid() == 0
UID, GID = (65534, 65534) if IS_ROOT else (os.getuid(), os.getgid())

# That of Ubuntu 24.04, which most users have.
LANDLOCK_ABI = "4"
TIMEOUT_SECONDS = 90

GIT_CONFIG = "[user]\nname = Field Tester\nemail = field@example.com\n"

PAGE = HERE.parents[1] / "docs/field.md"
TABLE_START, TABLE_END = "<!-- results: start -->\n", "<!-- results: end -->\n"


class CorpusError(Exception):
    """The entry cannot be judged, for a reason that has nothing to do with Touba."""


@dataclass(frozen=True)
class Output:
    status: int | None  # None if the time ran out.
    stdout: str
    stderr: str

    def describe(self) -> str:
        ending = f"no end within {TIMEOUT_SECONDS} s" if self.status is None else f"exit status {self.status}"
        return "\n".join([ending, *self.stdout.splitlines()[-25:], *self.stderr.splitlines()[-25:]])


@dataclass(frozen=True)
class Result:
    """What one run of an entry gave."""

    command: Output
    after: Output
    compared: list[str]

    @property
    def succeeded(self) -> bool:
        return self.command.status == 0 and self.after.status == 0

    def describe(self) -> str:
        text = f"compared: {self.compared[-25:]}\ncommand: {self.command.describe()}"
        return text if self.after.status == 0 else f"{text}\nafter: {self.after.describe()}"


class Verdict(enum.Enum):
    SAME = "same"
    KNOWN_MISS = "known miss"
    NEW_MISS = "DIFFERS"
    STALE_MISS = "NO LONGER A MISS"
    ERROR = "CORPUS ERROR"


@dataclass(frozen=True)
class Row:
    entry: Entry
    verdict: Verdict
    seconds: float
    detail: str


class Account:
    """An ordinary user with a fresh home directory, which holds a copy of one entry's project."""

    def __init__(self, entry: Entry, place: Path) -> None:
        self.entry = entry
        self.place = place
        self.home = place / "home"
        self.project = self.home / "project"
        self.name = pwd.getpwuid(UID).pw_name

    def create(self) -> None:
        for directory in [self.entry.installed, *map(tool_directory, self.entry.tools)]:
            if not (directory / "needs.json").exists():
                raise CorpusError(f"{directory} is not installed. Run tests/field/install.py.")

        (self.place / "tmp").mkdir(parents=True)
        (self.place / "tmp").chmod(0o1777)
        self.write_account_file()
        subprocess.run(["cp", "--archive", self.entry.installed / "home", self.home], check=True)
        self.relocate_venv()
        (self.home / ".gitconfig").write_text(GIT_CONFIG)
        for name, text in self.entry.files.items():
            (self.project / name).parent.mkdir(parents=True, exist_ok=True)
            (self.project / name).write_text(text)
        subprocess.run(["chown", "--recursive", f"{UID}:{GID}", self.home], check=True)

        if self.entry.setup:
            output = self.run_script((HERE / "setup.sh").read_text() + self.entry.setup)
            if output.status != 0:
                raise CorpusError(f"Its setup failed: {output.describe()}")

    def write_account_file(self) -> None:
        others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith(f"{self.name}:")]
        own = f"{self.name}:x:{UID}:{GID}::{self.home}:/bin/bash"
        (self.place / "passwd").write_text("\n".join([*others, own, ""]))

    def relocate_venv(self) -> None:
        """The scripts of a virtual environment name the place where it was made."""
        old, new = bytes(self.entry.installed / "home"), bytes(self.home)
        for script in self.project.glob(".venv/bin/*"):
            if script.is_file() and not script.is_symlink():
                script.write_bytes(script.read_bytes().replace(old, new))

    def environment(self) -> dict[str, str]:
        tools = [str(tool_directory(tool) / "bin") for tool in self.entry.tools]
        return {
            "PATH": ":".join([*tools, SYSTEM_PATH]),
            "HOME": str(self.home),
            "USER": self.name,
            "LOGNAME": self.name,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TOUBA_MAX_LANDLOCK_ABI": LANDLOCK_ABI,
        }

    def run_script(self, script: str) -> Output:
        return self.run(["bash", "-e", "-c", script])

    def run(self, command: list[str], served: Path | None = None) -> Output:
        """Runs a command in the project, with no network but its own loopback. None of its processes outlives it."""
        # If the runner dies, so does unshare. If unshare dies, so does everything in its process namespace.
        unshare = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
        if not IS_ROOT:
            unshare += ["--map-current-user", "--keep-caps"]
        isolate = [str(HERE / "isolate.sh"), str(self.place), str(UID), str(GID), SERVER, str(served or "")]

        with subprocess.Popen(
            [*unshare, *isolate, *command],
            cwd=self.project,
            env=self.environment(),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        ) as process:
            try:
                stdout, stderr = process.communicate(timeout=TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
                return Output(None, *process.communicate())
            return Output(process.returncode, stdout, stderr)


def run_entry(entry: Entry, place: Path, prefix: list[str]) -> Result:
    """Runs the entry's command, after the words of `prefix`, in a fresh copy of its project."""
    account = Account(entry, place)
    try:
        account.create()
        command = account.run([*prefix, *entry.arguments], entry.installed / "served" if entry.serve else None)
        after = account.run_script(entry.after) if entry.after else Output(0, "", "")
    finally:
        if place.exists():
            # Some programs leave directories that their owner may not write.
            subprocess.run(["chmod", "--recursive", "u+rwX", place], check=True)
            shutil.rmtree(place)

    if entry.compare:
        everything = "\n".join([command.stdout, command.stderr, after.stdout])
        compared = re.findall(entry.compare, everything, re.MULTILINE)
    else:
        compared = command.stdout.splitlines() + after.stdout.splitlines()
    return Result(command, after, compared)


def judge(entry: Entry, place: Path, touba: Path | None, is_known_miss: bool) -> tuple[Verdict, str]:
    """Without a `touba`, the second run is bare too, which shows whether the entry's result is repeatable."""
    bare = run_entry(entry, place, [])
    if not bare.succeeded:
        raise CorpusError(f"The bare run failed.\n{bare.describe()}")
    if not bare.compared:
        raise CorpusError(f"The bare run gave nothing to compare.\n{bare.describe()}")

    hosts = ["--allow-host", SERVER] if entry.serve else []
    second = run_entry(entry, place, [str(touba), "exec", "--dev", *hosts, "--"] if touba else [])
    if second.succeeded and second.compared == bare.compared:
        if is_known_miss:
            return Verdict.STALE_MISS, "Remove it from misses.toml."
        return Verdict.SAME, f"compared: {bare.compared[-25:]}"
    verdict = Verdict.KNOWN_MISS if is_known_miss else Verdict.NEW_MISS
    return verdict, f"bare: {bare.compared[-25:]}\n{second.describe()}"


def copy_binaries(binaries: Path, work: Path) -> Path:
    """The build directory may be out of the ordinary user's reach. Returns the path of `touba`."""
    (work / "bin").mkdir()
    for name in ("touba", "touba-sandbox"):
        if not (binaries / name).is_file():
            raise SystemExit(f"{binaries} has no {name}.")
        shutil.copyfile(binaries / name, work / "bin" / name)
        (work / "bin" / name).chmod(0o755)
    return work / "bin/touba"


def is_expected(row: Row) -> bool:
    return row.verdict in (Verdict.SAME, Verdict.KNOWN_MISS)


def summary(rows: list[Row]) -> str:
    same = sum(row.verdict in (Verdict.SAME, Verdict.STALE_MISS) for row in rows)
    return f"{same} of {len(rows)} entries give the bare result."


def write_page(rows: list[Row], misses: dict[str, str]) -> None:
    lines = [f"**{summary(rows)}**", "", "| Entry | What runs | Confined |", "| --- | --- | --- |"]
    for row in rows:
        if row.verdict is Verdict.KNOWN_MISS:
            result = f"**Differs.** {misses[row.entry.name]}"
        elif row.entry.serve:
            result = "The same, with `--allow-host`."
        else:
            result = "The same."
        lines.append(f"| `{row.entry.name}` | {row.entry.about}. | {result} |")

    before, rest = PAGE.read_text().split(TABLE_START)
    _, after = rest.split(TABLE_END)
    PAGE.write_text(before + TABLE_START + "\n".join(lines) + "\n" + TABLE_END + after)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory of touba and touba-sandbox")
    parser.add_argument("entries", nargs="*", help="the entries to run; the default is all")
    parser.add_argument("--jobs", type=int, default=2, help="how many entries run at once; the default is 2")
    parser.add_argument("--verbose", action="store_true", help="show what was compared, and the output of known misses")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--bare", action="store_true", help="run each entry bare both times, to test the corpus itself")
    mode.add_argument("--write", action="store_true", help="write the table into docs/field.md")
    arguments = parser.parse_intermixed_args()
    if arguments.write and arguments.entries:
        parser.error("--write needs a run of all entries")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    entries = load_entries(arguments.entries)
    misses = {} if arguments.bare else load_misses()
    os.umask(0o022)

    rows = []
    with tempfile.TemporaryDirectory(prefix="touba-field-run-", dir="/var/tmp") as directory:
        work = Path(directory)
        work.chmod(0o755)
        touba = None if arguments.bare else copy_binaries(arguments.binaries, work)

        def row_of(entry: Entry) -> Row:
            started = time.monotonic()
            try:
                verdict, detail = judge(entry, work / entry.name, touba, is_known_miss=entry.name in misses)
            except CorpusError as error:
                verdict, detail = Verdict.ERROR, str(error)
            return Row(entry, verdict, time.monotonic() - started, detail)

        with ThreadPoolExecutor(arguments.jobs) as pool:
            for row in pool.map(row_of, entries):
                rows.append(row)
                print(f"{row.entry.name:24} {row.seconds:5.1f} s  {row.verdict.value}", flush=True)
                if arguments.verbose or not is_expected(row):
                    print("    " + row.detail.replace("\n", "\n    "), flush=True)

    failed = sum(not is_expected(row) for row in rows)
    print(f"\n{summary(rows)}\n{len(rows) - failed} passed, {failed} failed")
    if arguments.write and failed:
        print(f"{PAGE.name} is left as it was, because the run does not agree with misses.toml.", file=sys.stderr)
    elif arguments.write:
        write_page(rows, misses)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
