"""The checks of an agent's first run on a terminal, which tmux provides."""

from __future__ import annotations

import subprocess
import time
from collections.abc import Iterator
from pathlib import Path

from model import REPLY
from user import TIMEOUT_SECONDS, User, expect

# An agent takes keys that come in a burst for pasted text, and ignores those that come just as a question appears.
PAUSE_SECONDS = 0.7

MODES = "#{alternate_on} #{cursor_flag} #{keypad_cursor_flag} #{mouse_any_flag} #{wrap_flag}"


class Terminal:
    """A shell in a tmux server of its own, which ends with the process namespace."""

    def __init__(self, environment: dict[str, str]) -> None:
        self.environment = environment
        self.tmux("new-session", "-d", "-x", "120", "-y", "50", "bash --norc")

    def tmux(self, *arguments: str) -> str:
        command = ["tmux", "-f", "/dev/null", "-S", "/tmp/tmux.socket", *arguments]
        return subprocess.run(command, env=self.environment, check=True, text=True, stdout=subprocess.PIPE).stdout

    def press(self, key: str) -> None:
        time.sleep(PAUSE_SECONDS)
        self.tmux("send-keys", key)

    def enter(self, line: str) -> None:
        self.tmux("send-keys", "-l", line)
        self.wait_for(line)
        self.press("Enter")

    def wait_for(self, text: str) -> str:
        """Returns the screen, once it shows the text."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while True:
            screen = self.tmux("capture-pane", "-p", "-J")
            if text in screen:
                return screen
            expect(time.monotonic() < deadline, f"The screen does not show {text!r}.\n{screen.rstrip()}")
            time.sleep(0.2)


def first_session(user: User) -> Iterator[str]:
    agent = user.agent

    yield "on a terminal, reaches its prompt with no login"
    terminal = Terminal(user.environment())
    modes = terminal.tmux("display-message", "-p", MODES)
    # An interactive shell would repair the terminal's settings, so a script reads them.
    Path("/tmp/session.sh").write_text(
        f"stty -g > /tmp/before; touba agent {user.agent_name}; status=$?; stty -g > /tmp/after; echo status=$status."
    )
    terminal.enter("sh /tmp/session.sh")
    if agent.trust:
        question, keys = agent.trust
        terminal.wait_for(question)
        for key in keys:
            terminal.press(key)
    terminal.wait_for(agent.ready)

    yield "on a terminal, answers a prompt"
    terminal.enter("Say something.")
    terminal.wait_for(REPLY)
    user.expect_key_was_sent(user.variable)
    user.expect_only_own_host(user.variable)

    yield "on a terminal, exits and restores the terminal"
    terminal.enter(agent.quit)
    screen = terminal.wait_for("status=")
    expect("status=0." in screen, f"The agent failed.\n{screen.rstrip()}")
    expect(Path("/tmp/before").read_text() == Path("/tmp/after").read_text(), "The terminal's settings changed.")
    modes_after = terminal.tmux("display-message", "-p", MODES)
    expect(modes_after == modes, f"{MODES} changed from {modes.strip()} to {modes_after.strip()}.")

    yield "leaves nothing in the project"
    left = sorted(path.name for path in user.project.iterdir())
    expect(left == [".git"], f"The project holds {left}.")
