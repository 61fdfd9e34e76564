"""Scores the solutions on this machine or, with `--ray`, on a Ray cluster."""

import itertools
import sys

import touba
from problem import SOLUTIONS, TESTS
from scorer import score

if "--ray" in sys.argv:
    import ray
    import touba.adapters.ray

    ray.init(runtime_env={"working_dir": "."})
    scores = touba.adapters.ray.map(score, SOLUTIONS.values(), itertools.repeat(TESTS), return_exceptions=True)
else:
    scores = score.map(SOLUTIONS.values(), itertools.repeat(TESTS), return_exceptions=True)

for name, result in zip(SOLUTIONS, scores):
    print(f"{name}: {result.class_ or result.code if isinstance(result, touba.ToubaError) else result}")
