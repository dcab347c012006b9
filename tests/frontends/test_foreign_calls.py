"""Which code goes without hooks, since it is sure to call the standard library."""

import ast

import pytest

from xla_launch.frontends.numpy.source.foreign_calls import ForeignCalls

MODULE = """
import heapq, math, time as clock
from statistics import mean, median
from . import json
import numpy as random
def noise(): return mean([0, 1]) + 1
def median(): return 4
"""


@pytest.mark.parametrize(
    ("body", "is_foreign"),
    [
        ("x = 2 * heapq.heappop(h)", True),
        ("x += noise()", True),
        ("x = noise() if x else clock.time()", True),
        ("for i in y: x = noise()", True),
        ("x = noise() if x else 1", False),
        ("x = y and noise()", False),
        ("if i % 100 == 0: clock.sleep(1)", False),
        ("if x: return x\nnoise()", False),
        ("x = math.sin(random.sum(x)) + median() + json.f()", False),
        ("f = lambda: noise()", False),
    ],
)
def test_only_a_call_on_every_path_counts(body, is_foreign):
    assert ForeignCalls(ast.parse(MODULE).body).are_certain(ast.parse(body).body) == is_foreign
