"""What the checks must know of each agent: its key, its tools, its flags and its screens."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Callable

from model import ToolCall


@dataclass(frozen=True)
class Agent:
    # Each variable that can hold a key, with the host that must get it. Most checks use the first.
    keys: dict[str, str]
    # The arguments that go before a prompt, to answer it with no terminal and no questions.
    batch: list[str]
    # The same, but continuing the last conversation.
    resume: list[str]
    # Beneath a home directory, the file of the user's standing instructions, which the agent sends to its model.
    instructions: str
    # The calls that replace one line of a file by another, and the call that runs a shell command.
    edit: Callable[[Path, str, str], list[ToolCall]]
    shell: Callable[[str], ToolCall]
    # On a terminal: its question whether to trust the project with the keys that agree, and a text of its prompt.
    trust: tuple[str, list[str]] | None
    ready: str
    quit: str


def claude_edit(path: Path, old: str, new: str) -> list[ToolCall]:
    return [
        ToolCall("Read", {"file_path": str(path)}),
        ToolCall("Edit", {"file_path": str(path), "old_string": old, "new_string": new}),
    ]


def codex_tool(name: str, argument: object) -> ToolCall:
    """Codex's default model calls every tool from a script."""
    return ToolCall("exec", f"text(await tools.{name}({json.dumps(argument)}));")


def codex_edit(path: Path, old: str, new: str) -> list[ToolCall]:
    return [codex_tool("apply_patch", f"*** Begin Patch\n*** Update File: {path}\n@@\n-{old}\n+{new}\n*** End Patch")]


def gemini_edit(path: Path, old: str, new: str) -> list[ToolCall]:
    return [ToolCall("replace", {"file_path": str(path), "instruction": "Edit.", "old_string": old, "new_string": new})]


def opencode_edit(path: Path, old: str, new: str) -> list[ToolCall]:
    return [ToolCall("edit", {"filePath": str(path), "oldString": old, "newString": new})]


AGENTS = {
    "claude": Agent(
        keys={"ANTHROPIC_API_KEY": "api.anthropic.com", "CLAUDE_CODE_OAUTH_TOKEN": "api.anthropic.com"},
        batch=["--dangerously-skip-permissions", "--print"],
        resume=["--continue", "--print"],
        instructions=".claude/CLAUDE.md",
        edit=claude_edit,
        shell=lambda command: ToolCall("Bash", {"command": command}),
        trust=("Trust this folder?", ["Down", "Enter"]),
        ready="/effort",
        quit="/exit",
    ),
    "codex": Agent(
        keys={"OPENAI_API_KEY": "api.openai.com"},
        batch=["exec"],
        resume=["exec", "resume", "--last"],
        instructions=".codex/AGENTS.md",
        edit=codex_edit,
        shell=lambda command: codex_tool("exec_command", {"cmd": command}),
        trust=("Trust this folder?", ["Enter"]),
        ready="Ask Codex",
        quit="/quit",
    ),
    "gemini": Agent(
        keys={"GEMINI_API_KEY": "generativelanguage.googleapis.com"},
        batch=["--skip-trust", "--yolo", "--prompt"],
        resume=["--skip-trust", "--resume", "latest", "--prompt"],
        instructions=".gemini/GEMINI.md",
        edit=gemini_edit,
        shell=lambda command: ToolCall("run_shell_command", {"command": command}),
        trust=("Do you trust", ["Enter"]),
        ready="Type your message",
        quit="/quit",
    ),
    "opencode": Agent(
        keys={
            "ANTHROPIC_API_KEY": "api.anthropic.com",
            "OPENAI_API_KEY": "api.openai.com",
            "GOOGLE_GENERATIVE_AI_API_KEY": "generativelanguage.googleapis.com",
            "OPENROUTER_API_KEY": "openrouter.ai",
            "OPENCODE_API_KEY": "opencode.ai",
        },
        batch=["run"],
        resume=["run", "--continue"],
        instructions=".config/opencode/AGENTS.md",
        edit=opencode_edit,
        shell=lambda command: ToolCall("bash", {"command": command, "description": "Probe"}),
        trust=None,
        ready="Ask anything",
        quit="/exit",
    ),
}
