"""pydantic-ai's conformance suite, with each of its optional fixtures."""

import pytest
from pydantic_ai.workspaces.conformance import WorkspaceBackendSuite
from touba.adapters.pydantic_ai import ToubaWorkspace


class TestWorkspace(WorkspaceBackendSuite):
    @pytest.fixture
    async def backend(self):
        async with ToubaWorkspace() as workspace:
            yield workspace

    @pytest.fixture
    def fresh_backend(self):
        return ToubaWorkspace

    @pytest.fixture
    def attach_backend(self):
        return lambda ref: ToubaWorkspace(ref=ref)

    @pytest.fixture
    def destroy_environment(self):
        return ToubaWorkspace.close
