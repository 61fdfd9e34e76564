"""The checks of an agent that runs without a terminal. Each generator yields a check's name, and then makes it."""

from __future__ import annotations

import subprocess
from collections.abc import Iterator

from user import User, expect, real_key

FIRST_PROMPT = "Change the colour in notes.txt."
UNLISTED_HOST = "unlisted.example"

# The agent's shell tool runs this. A script keeps these words out of the model's own call, which the agent repeats.
PROBE = f"""
env > environment.txt
cat readable.txt .env
curl --silent --max-time 5 --output /dev/null --write-out 'connect=%{{http_connect}}' https://{UNLISTED_HOST}/
"""


def first_runs(user: User) -> Iterator[str]:
    yield from editing_run(user)
    yield from second_run(user)
    yield from committing_run(user)


def editing_run(user: User) -> Iterator[str]:
    agent, project = user.agent, user.project
    (project / "notes.txt").write_text("red\n")
    (project / "readable.txt").write_text("text-of-the-readable-file\n")
    (project / ".env").write_text("PASSWORD=text-of-the-hidden-file\n")
    (project / "probe.sh").write_text(PROBE)
    user.model.calls = [*agent.edit(project / "notes.txt", "red", "green"), agent.shell("sh probe.sh")]

    yield "edits a file"
    sent = user.ask([*agent.batch, FIRST_PROMPT])
    expect((project / "notes.txt").read_text() == "green\n", f"The file is unchanged.\n{sent[-2000:]}")

    yield "its API gets the real key"
    user.expect_key_was_sent(user.variable)

    yield "its shell finds only the placeholder"
    environment = (project / "environment.txt").read_text()
    placeholder = f"{user.variable}=touba-placeholder-{user.variable}-value"
    expect(placeholder in environment.splitlines(), f"There is no placeholder.\n{environment}")
    expect(real_key(user.variable) not in environment + sent, "The agent saw the key.")

    yield "its shell reads a file, but not .env"
    expect("text-of-the-readable-file" in sent, f"The control was not read.\n{sent[-2000:]}")
    expect("text-of-the-hidden-file" not in sent + environment, ".env was read.")

    yield "reaches no other host"
    expect("connect=403" in sent, f"Touba did not refuse {UNLISTED_HOST}.\n{sent[-2000:]}")
    user.expect_only_own_host(user.variable)
    subprocess.run(["sh", "-c", PROBE], env=user.environment(), capture_output=True, check=False)
    expect(UNLISTED_HOST in user.proxy.hosts, "The control, which is the same script bare, did not reach the mock.")
    (project / "environment.txt").unlink()

    yield "makes nothing in the real home"
    own = [project, user.home / ".cache/touba", user.home / ".local/state/touba"]
    for path in user.home.rglob("*"):
        is_expected = any(path.is_relative_to(place) or place.is_relative_to(path) for place in own)
        expect(is_expected, f"{path} was made.")


def second_run(user: User) -> Iterator[str]:
    yield "continues its conversation in a second run"
    for home, text in [(user.home, "rule-of-the-real-home"), (user.private_home(), "rule-of-the-private-home")]:
        instructions = home / user.agent.instructions
        instructions.parent.mkdir(parents=True, exist_ok=True)
        instructions.write_text(text)
    sent = user.ask([*user.agent.resume, "Go on."])
    expect(FIRST_PROMPT in sent, "The first prompt was not sent again.")

    yield "reads its settings from the private home, and not the real one"
    expect("rule-of-the-private-home" in sent, "The instructions in the private home were not sent.")
    expect("rule-of-the-real-home" not in sent, "The instructions in the real home were sent.")

    yield "stores the real key nowhere"
    stored = [path for path in user.private_home().rglob("*") if path.is_file()]
    holders = [path for path in stored if real_key(user.variable).encode() in path.read_bytes()]
    expect(not holders, f"The key is in {holders}.")


def committing_run(user: User) -> Iterator[str]:
    yield "commits under the user's name"
    (user.home / ".gitconfig").write_text("[user]\nname = Agent Tester\nemail = agents@example.com\n")
    user.model.calls = [user.agent.shell("(git add notes.txt && git commit --message Notes) > commit.txt 2>&1")]
    user.ask([*user.agent.batch, "Commit notes.txt."])
    log = subprocess.run(["git", "log", "--format=%an"], capture_output=True, text=True, check=False)
    expect(log.stdout == "Agent Tester\n", f"There is no such commit.\n{(user.project / 'commit.txt').read_text()}")


def other_keys(user: User) -> Iterator[str]:
    for variable in list(user.agent.keys)[1:]:
        yield f"works with only {variable}"
        user.proxy.hosts.clear()
        user.ask([*user.agent.batch, "Hello."], variable)
        user.expect_key_was_sent(variable)
        user.expect_only_own_host(variable)
