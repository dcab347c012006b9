#!/usr/bin/env python3
"""Microseconds for one call of a small cluster, from NumPy arrays to a NumPy array."""

from __future__ import annotations

import statistics
import timeit

import jax
import numpy as np

import xla_launch
from xla_launch.engine import Context, GraphBuilder, trace

CALLS, ROUNDS = 1000, 15


def work(x, y):
    return (x * y + x) * (y - x)


@xla_launch.autocluster(compile="always")
def hooked(x, y):
    return (x * y + x) * (y - x)


def main() -> None:
    x, y = np.ones((2, 64), np.float32)
    jitted, context, g, function = jax.jit(work), Context(), GraphBuilder(), trace(work, x, y)
    result = work(g.placeholder(x.dtype, name="x"), g.placeholder(y.dtype, name="y"))
    ways = {
        "jax.jit": lambda: np.array(jitted(x, y)),
        "a script's function, with its guards": lambda: hooked(x, y),
        "Context.run": lambda: context.run(g, result, {"x": x, "y": y}),
        "Context.call": lambda: context.call(function, x, y).numpy(),
    }
    for call in ways.values():
        np.testing.assert_array_equal(call(), work(x, y))
    assert xla_launch.stats().launches == len(ways) - 1
    rounds = [[timeit.timeit(call, number=CALLS) for call in ways.values()] for _ in range(ROUNDS)]
    for column, name in enumerate(ways):
        microseconds = statistics.median(row[column] for row in rounds) / CALLS * 1e6
        ratio = statistics.median(row[column] / row[0] for row in rounds)
        print(f"{name:38} {microseconds:5.1f} µs {ratio:5.2f}x")


if __name__ == "__main__":
    main()
