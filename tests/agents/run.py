"""Runs each real coding agent under `touba agent`, with its built-in profile, against a mock of its API.

Run install.py first. This also needs curl, git, ip, openssl and tmux. Each scenario runs as an ordinary user, with a
fresh home directory, in a network namespace that has only a loopback.
"""

from __future__ import annotations

import argparse
import os
import pwd
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from install import INSTALLED, chosen_agents, is_installed
from scenario import SCENARIOS

HERE = Path(__file__).resolve().parent
ISOLATE = HERE.parent / "field/isolate.sh"

IS_ROOT = os.getuid() == 0
UID, GID = (65534, 65534) if IS_ROOT else (os.getuid(), os.getgid())
ACCOUNT = pwd.getpwuid(UID).pw_name

# That of Ubuntu 24.04, which most users have.
LANDLOCK_ABI = "4"


def copy_programs(binaries: Path, work: Path) -> None:
    """The build directory and the repository may be out of the ordinary user's reach."""
    (work / "bin").mkdir()
    for name in ("touba", "touba-sandbox"):
        if not (binaries / name).is_file():
            raise SystemExit(f"{binaries} has no {name}.")
        shutil.copyfile(binaries / name, work / "bin" / name)
        (work / "bin" / name).chmod(0o755)
    (work / "checks").mkdir()
    for module in HERE.glob("*.py"):
        shutil.copyfile(module, work / "checks" / module.name)


def make_place(place: Path) -> None:
    """Makes the home directory, and the /tmp and the account file that isolate.sh mounts."""
    home = place / "home"
    (home / "project").mkdir(parents=True)
    for directory in (home, home / "project"):
        os.chown(directory, UID, GID)
    (place / "tmp").mkdir()
    (place / "tmp").chmod(0o1777)
    others = [line for line in Path("/etc/passwd").read_text().splitlines() if not line.startswith(f"{ACCOUNT}:")]
    (place / "passwd").write_text("\n".join([*others, f"{ACCOUNT}:x:{UID}:{GID}::{home}:/bin/bash", ""]))


def run_scenario(agent: str, scenario: str, work: Path) -> list[str]:
    """Returns the lines that it printed. None of its processes outlives it."""
    place = work / f"{agent}-{scenario}"
    make_place(place)

    node = Path(shutil.which("node") or "/usr/bin/node").parent
    environment = {
        "PATH": f"{work}/bin:{INSTALLED / agent}/bin:{node}:/usr/local/bin:/usr/bin:/bin",
        "HOME": str(place / "home"),
        "USER": ACCOUNT,
        "SHELL": "/bin/bash",
        "LANG": "C.UTF-8",
        "TOUBA_MAX_LANDLOCK_ABI": LANDLOCK_ABI,
    }
    unshare = ["setpriv", "--pdeathsig=KILL", "unshare", "--net", "--pid", "--mount-proc", "--kill-child"]
    if not IS_ROOT:
        unshare += ["--map-current-user", "--keep-caps"]
    no_file_server = ["", ""]
    isolate = [str(ISOLATE), str(place), str(UID), str(GID), *no_file_server]

    result = subprocess.run(
        [*unshare, *isolate, "python3", str(work / "checks/scenario.py"), agent, scenario],
        cwd=place / "home/project",
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    )
    lines = result.stdout.splitlines()
    if result.returncode != 0 and not any(line.startswith("FAIL") for line in lines):
        lines.append(f"FAIL  {agent}: the scenario {scenario} exited with {result.returncode}")
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binaries", type=Path, help="the directory of touba and touba-sandbox")
    parser.add_argument("agents", nargs="*", help="the agents to run; the default is all")
    arguments = parser.parse_args()
    agents = chosen_agents(arguments.agents)
    for agent in agents:
        if not is_installed(agent):
            raise SystemExit(f"{agent} is not installed. Run tests/agents/install.py.")
    os.umask(0o022)

    passed = failed = 0
    with tempfile.TemporaryDirectory(prefix="touba-agents-run-", dir="/var/tmp") as directory:
        work = Path(directory)
        work.chmod(0o755)
        copy_programs(arguments.binaries, work)
        for agent in agents:
            for scenario in SCENARIOS:
                for line in run_scenario(agent, scenario, work):
                    print(line, flush=True)
                    passed += line.startswith("ok")
                    failed += line.startswith("FAIL")

    print(f"\n{passed} passed, {failed} failed")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
