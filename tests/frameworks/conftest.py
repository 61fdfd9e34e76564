from importlib.metadata import version

import pytest

#: The tests of the frameworks' suites that must fail. docs/frameworks.md gives the reasons.
FAILURES = ["test_write_existing_file_fails", "test_exec_as_user", "test_read_file_as_user", "test_write_file_as_user"]
FAILURES_WITH_LATER_DEEPAGENTS = [
    "test_glob",
    "test_glob_basic_pattern",
    "test_glob_hidden_files_explicitly",
    "test_glob_with_character_class",
    "test_glob_with_directories",
    "test_glob_with_question_mark",
]


def pytest_collection_modifyitems(items):
    failures = FAILURES if version("deepagents") == "0.7.0" else FAILURES + FAILURES_WITH_LATER_DEEPAGENTS
    for item in items:
        if item.originalname in failures:
            item.add_marker(pytest.mark.xfail)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"
