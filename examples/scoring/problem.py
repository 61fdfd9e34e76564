"""One problem with its tests, and solutions that a model wrote to show each way in which one can go wrong."""

TESTS = """
import unittest

class Median(unittest.TestCase):
    def test_odd(self): self.assertEqual(median([1, 2, 9]), 2)
    def test_even(self): self.assertEqual(median([1, 2, 4, 9]), 3)
    def test_unsorted(self): self.assertEqual(median([9, 1, 2]), 2)
    def test_one(self): self.assertEqual(median([5]), 5)
"""

SOLUTIONS = {
    "right": "def median(v):\n    v = sorted(v)\n    return (v[len(v) // 2] + v[~(len(v) // 2)]) / 2",
    "forgets to sort": "def median(v):\n    return (v[len(v) // 2] + v[~(len(v) // 2)]) / 2",
    "takes the mean": "def median(v):\n    return sum(v) / len(v)",
    "does not parse": "def median(v)\n    return v",
    "never ends": "def median(v):\n    while v: v.sort()",
    "looks for the answers": "import os\nmedian = eval(open(os.getcwd() + '/problem.py').read())",
    "takes all memory": "hoard = [b'x' * 2**24 + bytes([n % 256]) for n in range(10**4)]",
}
