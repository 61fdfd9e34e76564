"""Runs one entry's command as an ordinary user, in a fresh copy of its project."""

from __future__ import annotations

import os
import pwd
import re
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from corpus import HERE, SERVER, SYSTEM_PATH, Entry, tool_directory

IS_ROOT = os.getuid() == 0
UID, GID = (65534, 65534) if IS_ROOT else (os.getuid(), os.getgid())

# That of Ubuntu 24.04, which most users have.
LANDLOCK_ABI = "4"
TIMEOUT_SECONDS = 90

GIT_CONFIG = "[user]\nname = Field Tester\nemail = field@example.com\n"


class CorpusError(Exception):
    """The entry cannot be judged, for a reason that has nothing to do with Touba."""


@dataclass(frozen=True)
class Output:
    status: int | None  # None if the time ran out.
    stdout: str
    stderr: str

    def describe(self) -> str:
        ending = "no end in time" if self.status is None else f"exit status {self.status}"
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

    def matches(self, bare: Result) -> bool:
        return self.succeeded and self.compared == bare.compared

    def describe(self) -> str:
        text = f"compared: {self.compared[-25:]}\ncommand: {self.command.describe()}"
        return text if self.after.status == 0 else f"{text}\nafter: {self.after.describe()}"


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
            output = self.run(
                ["bash", "-e", "-c", (HERE / "setup.sh").read_text() + self.entry.setup], self.entry.served
            )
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
            "PATH": ":".join([*(str(self.home / name) for name in self.entry.path), *tools, SYSTEM_PATH]),
            "HOME": str(self.home),
            "USER": self.name,
            "LOGNAME": self.name,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TOUBA_MAX_LANDLOCK_ABI": LANDLOCK_ABI,
        }

    def run_script(self, script: str) -> Output:
        return self.run(["bash", "-e", "-c", script])

    def run(self, command: list[str], served: Path | None = None, seconds: int = TIMEOUT_SECONDS) -> Output:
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
                stdout, stderr = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                process.kill()
                return Output(None, *process.communicate())
            return Output(process.returncode, stdout, stderr)


def run_entry(entry: Entry, place: Path, prefix: list[str], seconds: int = TIMEOUT_SECONDS) -> Result:
    """Runs the entry's command, after the words of `prefix`, in a fresh copy of its project."""
    account = Account(entry, place)
    try:
        account.create()
        command = account.run([*prefix, *entry.arguments], entry.served, seconds)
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


def run_bare(entry: Entry, place: Path) -> Result:
    """Gives the result that a confined run is compared with."""
    bare = run_entry(entry, place, [])
    if not bare.succeeded:
        raise CorpusError(f"The bare run failed.\n{bare.describe()}")
    if not bare.compared:
        raise CorpusError(f"The bare run gave nothing to compare.\n{bare.describe()}")
    return bare


def copy_binaries(binaries: Path, work: Path) -> Path:
    """The build directory may be out of the ordinary user's reach. Returns the path of `touba`."""
    (work / "bin").mkdir()
    for name in ("touba", "touba-sandbox"):
        if not (binaries / name).is_file():
            raise SystemExit(f"{binaries} has no {name}.")
        shutil.copyfile(binaries / name, work / "bin" / name)
        (work / "bin" / name).chmod(0o755)
    return work / "bin/touba"
