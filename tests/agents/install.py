"""Installs a pinned version of each coding agent, once, where an ordinary user can read it.

Usage: install.py [NAME…]

It needs npm, and Node 20 or later. Everything goes beneath /var/tmp/touba-agents-UID.
"""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

INSTALLED = Path(f"/var/tmp/touba-agents-{os.getuid()}")

PACKAGES = {
    "claude": "@anthropic-ai/claude-code@2.1.358",
    "codex": "@openai/codex@0.177.3",
    "gemini": "@google/gemini-cli@0.72.0",
    "opencode": "opencode-ai@1.19.5",
}


def is_installed(name: str) -> bool:
    stamp = INSTALLED / name / "package.txt"
    return stamp.exists() and stamp.read_text() == PACKAGES[name]


def install(name: str) -> None:
    prefix = INSTALLED / name
    print(f"Installing {PACKAGES[name]} in {prefix}.", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    npm_install = ["npm", "install", "--silent", "--global", "--ignore-scripts", "--prefix", str(prefix)]
    subprocess.run([*npm_install, PACKAGES[name]], check=True)

    # A package's install script may start the agent, which would call home. So the scripts run with no network.
    offline = ["unshare", "--net"] if os.getuid() == 0 else ["unshare", "--net", "--map-current-user"]
    npm_rebuild = ["npm", "rebuild", "--silent", "--global", "--offline", "--prefix", str(prefix)]
    subprocess.run([*offline, *npm_rebuild], check=True)

    subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)
    (prefix / "package.txt").write_text(PACKAGES[name])


def chosen_agents(names: list[str]) -> list[str]:
    for name in names:
        if name not in PACKAGES:
            raise SystemExit(f"There is no agent {name}. Choose from {', '.join(PACKAGES)}.")
    return names or list(PACKAGES)


def main() -> None:
    names = chosen_agents(sys.argv[1:])
    os.umask(0o022)
    INSTALLED.mkdir(exist_ok=True)
    if INSTALLED.lstat().st_uid != os.getuid():
        raise SystemExit(f"{INSTALLED} belongs to another account.")
    for name in names:
        if not is_installed(name):
            install(name)


if __name__ == "__main__":
    main()
