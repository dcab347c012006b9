"""Every way in which the autotuner may compile a cluster gives the bits of the host kernels."""

import numpy as np
import pytest

from xla_launch.backend.traits import WINDOWED_BYTES
from xla_launch.graph import TensorType

TRIPS = np.int64(3)
VARIANTS = [
    {},
    {"whole_loops": True},
    {"threads": False},
    {"whole_loops": True, "threads": False},
    {"slow_ops_on_host": True},
    {"reads_in_place": True},
]


def step(g, x, total, trip, weights, trips):
    hidden = g.op("Tanh", g.op("MatMul", x, weights))
    grown = g.op("Exp", g.op("Add", g.op("Multiply", hidden, x), g.op("Sin", x)))
    columns, rows = (g.op("Sum", grown, axes=(axis,)) for axis in (0, 1))
    product = g.op(
        "Prod", g.op("Cos", g.op("Divide", rows, g.op("Sum", rows, axes=(0,)))), axes=(0,)
    )
    total = g.op(
        "Add", g.op("Log", g.op("MatMul", columns, columns)), g.op("Multiply", total, product)
    )
    return [g.op("Divide", grown, columns), total, g.op("Add", trip, g.const(1))]


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "rows", "columns"), [("f", 5, 11), ("d", 1100, 130)])
def test_all_variants_have_the_same_bits(make_rig, dtype, rows, columns):
    rng, rig = np.random.default_rng(0), make_rig()
    # It starts in the middle of a buffer, and so is not aligned as XLA demands.
    x = rng.normal(size=rows * columns + 1).astype(dtype)[1:].reshape(rows, columns)
    weights = rng.normal(size=(columns, columns)).astype(dtype)
    state = x, x.dtype.type(0), TRIPS, weights, TRIPS
    cond = rig.function(lambda g, x, total, i, weights, n: [g.op("Less", i, n)], *state)
    body = rig.function(step, *state)

    def build(g, x, weights, trips):
        start = g.op("Cos", x), g.op("Sum", x, axes=(0, 1)), g.const(0)
        return g.outputs("While", *start, weights, trips, cond=cond, body=body)[:2]

    arguments = x, weights, TRIPS
    expected = make_rig(compile="never").run(build, *arguments)
    assert all(np.isfinite(result).all() for result in expected)
    for options in VARIANTS:
        launches = rig.stats.launches
        results = rig.program(build, *arguments, **options)(*arguments)
        assert [y.tobytes() for y in results] == [y.tobytes() for y in expected], options
        assert rig.stats.launches > launches
    if rows > 1000:  # Only then do the last two variants differ from the first.
        assert rig.plan(build, *arguments).has_slow_ops([*map(TensorType.of, arguments)])
        assert x.nbytes >= WINDOWED_BYTES
