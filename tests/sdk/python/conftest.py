import os
import time

import pytest
import touba


@pytest.fixture(autouse=True)
def in_its_own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def box():
    with touba.Sandbox() as opened:
        yield opened


@pytest.fixture
def eventually():
    def wait(condition):
        for _ in range(1000):
            if condition():
                return
            time.sleep(0.02)
        pytest.fail("it never came to hold")

    return wait


@pytest.fixture
def is_running():
    """Whether a process of this machine has the word among its arguments."""

    def look(word):
        for entry in filter(str.isdigit, os.listdir("/proc")):
            try:
                with open(f"/proc/{entry}/cmdline", "rb") as arguments:
                    if word.encode() in arguments.read().split(b"\0"):
                        return True
            except OSError:
                continue
        return False

    return look


@pytest.fixture
def long_time():
    """A time for `sleep`, by which its process can be found."""
    return f"600.{time.time_ns()}"
