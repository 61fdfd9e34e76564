"""A user's first day with an agent: a home directory with a git project in it, a key, and a mock of the API."""

from __future__ import annotations

import os
import subprocess
from pathlib import Path

from agents import AGENTS
from model import REPLY, Model
from proxy import Proxy

TIMEOUT_SECONDS = 60


class Failure(Exception):
    """A check failed, or could not be made."""


def expect(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


def real_key(variable: str) -> str:
    return f"real-{variable}-5f1c9a7e"


class User:
    def __init__(self, agent_name: str) -> None:
        self.agent_name = agent_name
        self.agent = AGENTS[agent_name]
        self.variable = next(iter(self.agent.keys))
        self.home = Path.home()
        self.project = Path.cwd()
        self.model = Model()
        self.proxy = Proxy(Path("/tmp"), self.model)
        subprocess.run(["git", "init", "--quiet"], check=True)

    def environment(self, variable: str | None = None) -> dict[str, str]:
        """Touba's own environment, with one real key."""
        variable = variable or self.variable
        return {**os.environ, **self.proxy.variables, variable: real_key(variable)}

    def ask(self, arguments: list[str], variable: str | None = None) -> str:
        """Runs the agent confined until the model has answered. Returns the bodies of the requests that it sent."""
        self.proxy.requests.clear()
        result = subprocess.run(
            ["touba", "agent", self.agent_name, "--", *arguments],
            env=self.environment(variable),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=TIMEOUT_SECONDS,
        )
        output = result.stdout + result.stderr
        expect(result.returncode == 0, f"The agent exited with {result.returncode}.\n{output}")
        expect(REPLY in result.stdout, f"The agent did not print the model's reply.\n{output}")
        return "\n".join(request.body for request in self.proxy.requests)

    def private_home(self) -> Path:
        homes = [path for path in self.home.glob(".local/state/touba/homes/*") if path.is_dir()]
        expect(len(homes) == 1, f"There should be one private home, and there are {homes}.")
        return homes[0]

    def expect_key_was_sent(self, variable: str) -> None:
        host = self.agent.keys[variable]
        headers = "\n".join(request.headers for request in self.proxy.requests if request.host == host)
        expect(real_key(variable) in headers, f"{host} did not get the key.\n{headers}")
        expect("touba-placeholder" not in headers, f"{host} got a placeholder.\n{headers}")

    def expect_only_own_host(self, variable: str) -> None:
        expect(self.proxy.hosts == {self.agent.keys[variable]}, f"The mock was asked for {sorted(self.proxy.hosts)}.")
