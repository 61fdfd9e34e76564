"""The conformance suite of deepagents, which is part of langchain-tests."""

import pytest
import touba
from langchain_tests.integration_tests import SandboxIntegrationTests
from touba.adapters.deepagents import ToubaBackend


class TestBackend(SandboxIntegrationTests):
    @pytest.fixture(scope="class")
    def sandbox(self):
        with touba.Sandbox() as box:
            yield ToubaBackend(box)
