"""Scores one solution against its unit tests, in a process that has no files, no network and one second."""

import types
import unittest

import touba


def share_passed(solution: str, tests: str) -> float:
    module = types.ModuleType("solution")
    exec(solution, vars(module))
    exec(tests, vars(module))
    result = unittest.TestResult()
    unittest.defaultTestLoader.loadTestsFromModule(module).run(result)
    return 1 - len(result.failures + result.errors) / result.testsRun


score = touba.confine(share_passed, reuse="fork", timeout=1, max_memory="256M")
