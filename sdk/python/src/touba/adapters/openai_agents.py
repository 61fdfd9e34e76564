"""The shell and the editor of openai-agents: `Agent(…, tools=[shell_tool(box), apply_patch_tool(box)])`."""

from __future__ import annotations

from typing import Any

from agents import (
    ApplyPatchOperation,
    ApplyPatchResult,
    ApplyPatchTool,
    ShellCallOutcome,
    ShellCommandOutput,
    ShellCommandRequest,
    ShellResult,
    ShellTool,
    apply_diff,
)

from .. import AsyncSandbox
from .._session import READ_LIMIT
from .._steps import run_async


def shell_tool(sandbox: AsyncSandbox, *, timeout: float = 120, **options: Any) -> ShellTool:
    """`timeout` is that of a command for which the model names none. The other options are those of `ShellTool`."""

    async def execute(request: ShellCommandRequest) -> ShellResult:
        action = request.data.action
        outputs = []
        for command in action.commands:
            done = await sandbox.exec(
                ["bash", "-c", command], timeout=action.timeout_ms / 1000 if action.timeout_ms else timeout
            )
            outcome = ShellCallOutcome("timeout") if done.timed_out else ShellCallOutcome("exit", done.exit_code)
            outputs.append(ShellCommandOutput(done.stdout, done.stderr, outcome, command))
            if done.timed_out:
                break
        return ShellResult(outputs, action.max_output_length)

    return ShellTool(executor=execute, **options)


def apply_patch_tool(sandbox: AsyncSandbox, **options: Any) -> ApplyPatchTool:
    """The options are those of `ApplyPatchTool`."""
    return ApplyPatchTool(editor=_Editor(sandbox), **options)


class _Editor:
    def __init__(self, sandbox: AsyncSandbox) -> None:
        self._sandbox = sandbox

    async def create_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        await self._sandbox.write(operation.path, apply_diff("", operation.diff or "", "create"))
        return ApplyPatchResult("completed", f"Created {operation.path}")

    async def update_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        path, target = operation.path, operation.move_to
        content, is_masked = await run_async(self._sandbox._session.read(path, READ_LIMIT))
        if is_masked:
            return ApplyPatchResult("failed", f"{path} holds a secret, which a patch would overwrite. Use the shell.")
        await self._sandbox.write(path, apply_diff(content.decode(), operation.diff or ""))
        if target and target != path:
            move = 'mkdir -p -- "$(dirname -- "$2")" && mv -T -- "$1" "$2"'
            moved = await self._sandbox.exec(["sh", "-c", move, "sh", path, target])
            if moved.exit_code != 0:
                return ApplyPatchResult("failed", f"Updated {path}, but could not move it: {moved.stderr}")
        return ApplyPatchResult("completed", f"Updated {target or path}")

    async def delete_file(self, operation: ApplyPatchOperation) -> ApplyPatchResult:
        done = await self._sandbox.exec(["rm", "--", operation.path])
        if done.exit_code != 0:
            return ApplyPatchResult("failed", done.stderr)
        return ApplyPatchResult("completed", f"Deleted {operation.path}")
