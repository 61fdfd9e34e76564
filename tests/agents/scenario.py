"""Makes the checks of one scenario for one agent, and prints a line for each. run.py starts this in its namespaces.

Usage: scenario.py AGENT SCENARIO

A scenario yields the name of each check just before it makes it. The first failure ends the scenario, because a check
builds on those before it.
"""

from __future__ import annotations

import socket
import subprocess
import sys
import textwrap

import batch
import terminal
from user import Failure, User

SCENARIOS = {"batch": batch.first_runs, "keys": batch.other_keys, "terminal": terminal.first_session}


def main() -> int:
    agent_name, scenario = sys.argv[1:]
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        raise SystemExit("The agents call home, so this runs only in an empty network namespace. Use run.py.")

    current = None
    try:
        for check in SCENARIOS[scenario](User(agent_name)):
            if current:
                print(f"ok    {agent_name}: {current}")
            current = check
    except (Failure, OSError, subprocess.SubprocessError) as error:
        print(f"FAIL  {agent_name}: {current or scenario}\n{textwrap.indent(str(error), '      ')}")
        return 1
    if current:
        print(f"ok    {agent_name}: {current}")
    return 0


if __name__ == "__main__":
    sys.exit(main())
