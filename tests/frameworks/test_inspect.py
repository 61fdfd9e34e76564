"""Inspect's conformance suite."""

import pytest
from inspect_ai.util._sandbox.self_check import *  # noqa: F403
from touba.adapters.inspect_ai import ToubaSandboxEnvironment


@pytest.fixture
async def sandbox_env():
    environments = await ToubaSandboxEnvironment.sample_init("task", None, {})
    yield environments["default"]
    await ToubaSandboxEnvironment.sample_cleanup("task", None, environments, False)
