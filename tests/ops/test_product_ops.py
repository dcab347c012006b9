"""MatMul and Einsum against NumPy."""

import numpy as np
import pytest

from tests.ops.conftest import Samples
from xla_launch.graph import GraphError

SHAPES = [
    ((3,), (3,)),
    ((700,), (700,)),
    ((2, 3), (3,)),
    ((40,), (40, 30)),
    ((12, 1), (1, 9)),
    ((20, 30), (30, 10)),
    ((5, 1, 2, 2), (4, 2, 3)),
    ((3, 9, 10), (3, 10, 11)),
    ((30,), (2, 30, 20)),
    ((2, 0), (0, 3)),
    ((0, 2), (2, 3)),
]
EQUATIONS = [
    "ii->",
    "iij->ji",
    "ij->ji",
    "i,j->ij",
    "ij,ij->i",
    "ijk,jl->li",
    ",i->",
    "ij,jk,kl,l->i",
]


both_numerics = pytest.mark.parametrize("exact", [True, False], ids=["exact", "fast"])


def check(outcome, expected, exact):
    if exact or expected.dtype.kind not in "fc":
        Samples.assert_bits(outcome, expected)
    else:
        scale = 16 * float(np.finfo(expected.dtype).eps) * float(abs(expected).max(initial=1))
        np.testing.assert_allclose(outcome.compiled, expected, 0, scale, err_msg=outcome.label)


@both_numerics
def test_matmul_shapes(batch, samples, exact):
    for shapes in SHAPES:
        batch.add("MatMul", *(samples.ordinary("d", shape) for shape in shapes))
    for outcome in batch.run(exact):
        check(outcome, np.matmul(*outcome.operands), exact)


@both_numerics
def test_matmul_dtypes(batch, samples, exact):
    for dtype in samples.dtypes if exact else "efdD":
        for n in (3, 12):
            batch.add("MatMul", samples.ordinary(dtype, (n, n)), samples.ordinary(dtype, (n, n)))
    huge = samples.rng.integers(-(2**62), 2**62, (12, 12))
    wrapped = batch.add("MatMul", huge, huge)
    for outcome in batch.run(exact):
        check(outcome, np.matmul(*outcome.operands), exact)
    assert np.array_equal(wrapped.compiled, huge @ huge)


@both_numerics
def test_matmul_spreads_infinity_through_zeros(batch, exact):
    for n, rest in [(3, ()), (40, ()), (40, (40,))]:
        matrix, other = np.zeros((n, n)), np.zeros((n, *rest))
        batch.add("MatMul", np.where(np.eye(n), np.inf, 0), other)
        batch.add("MatMul", matrix, other + np.inf)
    for outcome in batch.run(exact):
        assert np.isnan(outcome.compiled).all() and np.isnan(outcome.host).all()


@pytest.mark.parametrize(("dtype", "exact"), [("l", True), ("d", True), ("d", False)])
def test_einsum(batch, samples, dtype, exact):
    lengths = {"i": 9, "j": 10, "k": 11, "l": 12}
    for equation in EQUATIONS:
        shapes = [tuple(map(lengths.get, labels)) for labels in equation.split("->")[0].split(",")]
        batch.add("Einsum", *(samples.ordinary(dtype, s) for s in shapes), equation=equation)
    broadcast = samples.ordinary(dtype, (4, 1)), samples.ordinary(dtype, (5, 3))
    batch.add("Einsum", *broadcast, equation="ij,jk->ik")
    for outcome in batch.run(exact):
        check(outcome, np.einsum(outcome.attrs["equation"], *outcome.operands), exact)


@pytest.mark.parametrize("shapes", [((2, 1), (3, 2)), ((), (2,)), ((2, 3, 3), (4, 3, 3))])
def test_mismatched_shapes_name_the_node(batch, shapes):
    with pytest.raises(GraphError, match=r"node 'MatMul_.*do not match"):
        batch.add("MatMul", *map(np.zeros, shapes))


@pytest.mark.parametrize("equation", ["ij", "i->i", "ij->k", "ij->ii", "...i->i"])
def test_bad_equations_name_the_node(batch, equation):
    with pytest.raises(GraphError, match=r"node 'Einsum_.*does not fit"):
        batch.add("Einsum", np.zeros((2, 2)), equation=equation)
