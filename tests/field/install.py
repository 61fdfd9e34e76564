"""Installs what the entries of corpus.toml need, once, where an ordinary user can read it.

Usage: install.py [ENTRY…]

It needs Debian 12, npm, micromamba and Rust. Debian's packages go into the system, and all else beneath /var/tmp.
"""

from __future__ import annotations

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from corpus import INSTALLED, SERVER, SYSTEM_PATH, Entry, load_entries, tool_directory

# A Python from a version manager may lie in a home directory that the ordinary user cannot enter.
SYSTEM_PYTHON = shutil.which("python3", path=SYSTEM_PATH) or "python3"

# The runner itself needs `ip`.
ALWAYS_NEEDED = ["iproute2", "python3-venv"]


def run(*command: str | Path, cwd: Path = INSTALLED) -> str:
    return subprocess.run(command, cwd=cwd, check=True, text=True, stdout=subprocess.PIPE).stdout


def pip(*arguments: str | Path) -> None:
    run(INSTALLED / "pip/bin/pip", "--quiet", "--disable-pip-version-check", *arguments)


def only_child(directory: Path) -> Path:
    (child,) = directory.iterdir()
    return child


def install_once(directory: Path, needs: object, install: Callable[[Path], None]) -> None:
    """Fills the directory anew, unless an earlier install with the same needs was finished."""
    stamp = directory / "needs.json"
    if stamp.exists() and stamp.read_text() == json.dumps(needs):
        return
    print(f"Installing {directory}.", file=sys.stderr)
    shutil.rmtree(directory, ignore_errors=True)
    directory.parent.mkdir(exist_ok=True)
    install(directory)
    run("chmod", "-R", "a+rX", directory)
    stamp.write_text(json.dumps(needs))


def install_debian_packages(packages: set[str]) -> None:
    listing = run("dpkg-query", "--show", "--showformat", "${db:Status-Status} ${Package}\n").splitlines()
    missing = sorted(package for package in packages if f"installed {package}" not in listing)
    if not missing:
        return
    print(f"This machine lacks {' '.join(missing)}. Installing with apt-get.", file=sys.stderr)
    apt_get = ["env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    if os.getuid() != 0:
        apt_get.insert(0, "sudo")
    # One unreachable source must not stop an install from the others.
    subprocess.run([*apt_get, "update"], check=False)
    run(*apt_get, "install", "--yes", "--no-install-recommends", *missing)


def install_pip(directory: Path) -> None:
    """One pip fills every other environment, which is quicker than giving each its own."""
    run(SYSTEM_PYTHON, "-m", "venv", directory)


def make_venv(directory: Path, packages: list[str]) -> None:
    run(SYSTEM_PYTHON, "-m", "venv", "--without-pip", directory)
    pip("--python", directory / "bin/python", "install", *packages)


def install_tool(tool: str, directory: Path) -> None:
    """Installs a program as its users do, outside the system's directories and outside any project."""
    registry, _, package = tool.partition(":")
    if registry == "pypi":
        # This is the layout of pipx: an environment of its own, and a link to the one program.
        program = package.partition("==")[0]
        make_venv(directory / "venv", [package])
        (directory / "bin").mkdir()
        (directory / "bin" / program).symlink_to(directory / "venv/bin" / program)
    elif registry == "npm":
        run("npm", "install", "--silent", "--global", "--prefix", directory, package)
    elif registry == "conda":
        run("micromamba", "create", "--quiet", "--yes", "--prefix", directory, "--channel", "conda-forge", package)
    elif tool == "rust":
        sysroot = Path(run("rustc", "--print", "sysroot").strip())
        for part in ("bin", "lib"):
            shutil.copytree(sysroot / part, directory / part, symlinks=True)
    else:
        raise ValueError(f"There is no way to install the tool {tool}.")


def download_source(source: str, scratch: Path) -> Path:
    """Unpacks a package's source beneath an empty directory, and returns its top."""
    registry, _, package = source.partition(":")
    if registry == "crate":
        name, _, version = package.partition("@")
        run("env", f"CARGO_HOME={scratch}", "cargo", "info", "--quiet", package)
        return only_child(scratch / "registry/src") / f"{name}-{version}"
    if registry == "go":
        run("apt-get", "download", "-qq", "-o", "APT::Sandbox::User=root", package, cwd=scratch)
        run("dpkg-deb", "--extract", only_child(scratch), scratch / "unpacked")
        return min(scratch.rglob("go.mod"), key=lambda path: len(path.parts)).parent

    if registry == "pypi":
        pip("download", "--no-deps", "--no-binary", package.partition("==")[0], "--dest", scratch, package)
    elif registry == "npm":
        run("npm", "pack", "--silent", package, cwd=scratch)
    else:
        raise ValueError(f"There is no way to download the source {source}.")
    run("tar", "--extract", "--no-same-owner", "--one-top-level=unpacked", "--file", only_child(scratch), cwd=scratch)
    return only_child(scratch / "unpacked")


def install_node_modules(packages: list[str], project: Path, scratch: Path) -> None:
    """Installs beside the project, so that the dependencies of a downloaded source are left out."""
    run("npm", "install", "--silent", "--prefix", scratch, *packages)
    shutil.move(scratch / "node_modules", project)
    if not (project / "package.json").exists():
        shutil.move(scratch / "package.json", project)


def add_to_server(item: str, served: Path, scratch: Path) -> None:
    """Lays out a package so that a server of plain files is an index for pip, or a registry for npm."""
    registry, _, package = item.partition(":")
    if registry == "pypi":
        pip("download", "--only-binary", ":all:", "--dest", scratch, package)
        for wheel in scratch.iterdir():
            name = wheel.name.partition("-")[0].replace("_", "-").lower()
            (served / "pypi" / name).mkdir(parents=True)
            shutil.copy(wheel, served / "pypi" / name)
    elif registry == "npm":
        (served / "npm").mkdir(exist_ok=True)
        (packed,) = json.loads(run("npm", "pack", "--json", package, cwd=served / "npm"))
        with tarfile.open(served / "npm" / packed["filename"]) as archive:
            member = archive.extractfile("package/package.json")
            assert member is not None
            manifest = json.load(member)
        manifest["dist"] = {
            "tarball": f"http://{SERVER}/npm/{packed['filename']}",
            "integrity": packed["integrity"],
            "shasum": packed["shasum"],
        }
        name, version = packed["name"], packed["version"]
        listing = {"name": name, "dist-tags": {"latest": version}, "versions": {version: manifest}}
        (served / "npm" / name).write_text(json.dumps(listing))
    else:
        raise ValueError(f"There is no way to serve {item}.")


def install_entry(entry: Entry, directory: Path) -> None:
    home, project, served = directory / "home", directory / "home/project", directory / "served"
    project.mkdir(parents=True)
    served.mkdir()

    with tempfile.TemporaryDirectory(dir=INSTALLED) as downloads:

        def scratch() -> Path:
            return Path(tempfile.mkdtemp(dir=downloads))

        if entry.source:
            shutil.copytree(download_source(entry.source, scratch()), project, symlinks=True, dirs_exist_ok=True)
        if entry.source.startswith("crate:"):
            run("env", f"CARGO_HOME={home / '.cargo'}", "cargo", "fetch", "--quiet", cwd=project)
        if entry.venv:
            make_venv(project / ".venv", entry.venv)
        if entry.npm:
            install_node_modules(entry.npm, project, scratch())
        for item in entry.serve:
            add_to_server(item, served, scratch())


def main() -> None:
    entries = load_entries(sys.argv[1:])
    os.umask(0o022)
    INSTALLED.mkdir(exist_ok=True)
    if INSTALLED.lstat().st_uid != os.getuid():
        raise SystemExit(f"{INSTALLED} belongs to another account.")

    install_debian_packages({package for entry in entries for package in entry.debian}.union(ALWAYS_NEEDED))
    install_once(INSTALLED / "pip", "pip", install_pip)
    for entry in entries:
        for tool in entry.tools:
            install_once(tool_directory(tool), tool, partial(install_tool, tool))
        needs = [entry.source, entry.venv, entry.npm, entry.serve]
        install_once(entry.installed, needs, partial(install_entry, entry))


if __name__ == "__main__":
    main()
