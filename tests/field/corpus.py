"""The entries of corpus.toml and presets.toml, and where install.py puts what they need."""

from __future__ import annotations

import os
import re
import shlex
from dataclasses import dataclass, field
from pathlib import Path

import tomllib

HERE = Path(__file__).resolve().parent

# Outside the checkout, which may be out of an ordinary user's reach.
INSTALLED = Path(f"/var/tmp/touba-field-{os.getuid()}")

SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"

# Each run has a network of its own, so this port is always free.
SERVER = "127.0.0.1:8417"


@dataclass(frozen=True)
class Entry:
    name: str
    about: str
    is_in_corpus: bool = True
    # The entry whose keys this one starts with, and whose installation it shares.
    like: str = ""

    # What it needs.
    debian: list[str] = field(default_factory=list)
    tools: list[str] = field(default_factory=list)
    source: str = ""
    venv: list[str] = field(default_factory=list)
    npm: list[str] = field(default_factory=list)
    serve: list[str] = field(default_factory=list)

    # How its project is set up.
    files: dict[str, str] = field(default_factory=dict)
    setup: str = ""
    path: list[str] = field(default_factory=list)

    # What runs: one of these two.
    command: str = ""
    script: str = ""

    # What confines it.
    flags: list[str] = field(default_factory=lambda: ["--dev"])

    # What is compared.
    after: str = ""
    compare: str = ""

    def __post_init__(self) -> None:
        if bool(self.command) == bool(self.script):
            raise ValueError(f"The entry {self.name} needs either a command or a script.")

    @property
    def arguments(self) -> list[str]:
        return shlex.split(self.command) if self.command else ["bash", "-e", "-c", self.script]

    @property
    def hosts(self) -> list[str]:
        return ["--allow-host", SERVER] if self.serve else []

    @property
    def installed(self) -> Path:
        """Holds `home`, which each run copies, and `served`, which the loopback server shows."""
        return INSTALLED / "entries" / (self.like or self.name)

    @property
    def served(self) -> Path | None:
        return self.installed / "served" if self.serve else None


def tool_directory(tool: str) -> Path:
    """Where a tool such as `pypi:uv==0.13.8` is installed. Its programs are in `bin`."""
    return INSTALLED / "tools" / re.sub(r"[^\w.]+", "-", tool)


def load_entries(names: list[str]) -> list[Entry]:
    """The named entries, or all if none is named."""
    tables = tomllib.loads((HERE / "corpus.toml").read_text())
    for name, keys in tomllib.loads((HERE / "presets.toml").read_text()).items():
        tables[name] = tables.get(keys.get("like"), {}) | keys | {"is_in_corpus": False}
    unknown = [name for name in names if name not in tables]
    if unknown:
        raise SystemExit(f"There is no entry {', '.join(unknown)}.")
    return [Entry(name=name, **keys) for name, keys in tables.items() if name in names or not names]


def load_misses(file: str = "misses.toml") -> dict[str, str]:
    """The reason for each entry that is known to differ when confined."""
    misses: dict[str, str] = tomllib.loads((HERE / file).read_text())
    unknown = misses.keys() - {entry.name for entry in load_entries([])}
    if unknown:
        raise SystemExit(f"{file} names {', '.join(sorted(unknown))}, which corpus.toml lacks.")
    return misses
