"""Our own examples stay compiled."""

import importlib
import io
import sys

import numpy as np

from examples.cooling_service import cool
from examples.knapsack import best_values


def test_knapsack(xla):
    weights, values = np.array([3, 4, 7]), np.array([2.5, 4.5, 7.5])
    with xla.assert_snapshot(), xla.assert_no_fallbacks(), xla.assert_num_launches(1):
        xla.assert_same_result(best_values, weights, values, capacity=50)


def test_cooling_service(xla):
    with xla.assert_snapshot(), xla.assert_no_recompilations():
        for seed in range(2):
            xla.assert_same_result(cool, np.random.default_rng(seed).random((8, 8)), 30)


def test_ripples(xla, monkeypatch):
    # Its loop is at the top level, and runs only when it is first imported.
    monkeypatch.delitem(sys.modules, "examples.ripples", raising=False)
    # Output to a real file would compile only if the test runner had no threads.
    monkeypatch.setattr(sys, "stdout", io.StringIO())
    with xla.assert_snapshot(), xla.assert_no_recompilations():
        importlib.import_module("examples.ripples")
