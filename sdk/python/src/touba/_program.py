"""Finds the `touba` to start. An installed one goes before the wheel's own, as only that has an AppArmor profile."""

from __future__ import annotations

import functools
import os
import re
import subprocess
from contextlib import suppress
from pathlib import Path


def find_command() -> str:
    """Gives `TOUBA_COMMAND`, or else a `touba` on `PATH` that is new enough, or else the wheel's own copy."""
    if named := os.environ.get("TOUBA_COMMAND"):
        return named
    own = _own_copy()
    if own is None:
        return "touba"
    path, version = own
    for directory in filter(os.path.isabs, os.get_exec_path()):
        other = Path(directory, "touba")
        with suppress(OSError, subprocess.SubprocessError):
            # In an active virtual environment, the wheel's own copy comes first on `PATH`.
            if not other.samefile(path) and _version_of(other) >= version:
                return str(other)
    return str(path)


def environment() -> dict[str, str]:
    """Gives the server's variables. It keeps the wheel's programs from being changed, even if it is another copy."""
    own = _own_copy()
    return {**os.environ, "TOUBA_SDK_COPY": str(own[0])} if own else dict(os.environ)


@functools.cache
def _own_copy() -> tuple[Path, list[int]] | None:
    """Gives its path and its version. Only a wheel for one platform has the programs."""
    # `importlib.metadata` would take longer to import than a sandbox takes to start.
    packages = Path(__file__).parents[1]
    for record in packages.glob("touba-*.dist-info/RECORD"):
        if listed := re.search(r"^(.*bin/touba),", record.read_text(errors="replace"), re.MULTILINE):
            # `pip install --target` records a path that is not where it puts the file.
            is_a_target = packages.name not in ("site-packages", "dist-packages")
            for path in (packages / ("bin/touba" if is_a_target else listed[1]), packages / listed[1]):
                if path.is_file():
                    return path.resolve(), _numbers(record.parent.name)
    return None


def _version_of(program: Path) -> list[int]:
    said = subprocess.run([program, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=10).stdout
    return _numbers(said.decode(errors="replace")) if said.startswith(b"touba ") else []


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)[:3]]
