"""Reductions and running totals against NumPy, at sizes that reach each of their lowerings."""

import numpy as np
import pytest

from tests.ops.conftest import Samples
from xla_launch.graph import GraphError, TensorType
from xla_launch.ops import OPS
from xla_launch.ops.array.reductions import Reduction

REDUCTIONS = [op for op in OPS.values() if isinstance(op, Reduction)]
ALONG_AXIS = {"ArgMax": np.argmax, "ArgMin": np.argmin, "CumSum": np.cumsum, "CumProd": np.cumprod}
LAYOUTS = [
    ((), ()),
    ((5,), (0,)),
    ((4099,), (0,)),
    ((70, 90), (0, 1)),
    ((300, 20), (0,)),
    ((3, 601), (1,)),
    ((4, 40, 5), (1,)),
    ((9, 2, 33), (0, 2)),
    ((0, 3), (1,)),
]


def accepts(op, x):
    return op.accepts(TensorType.of(x))


def expected(outcome):
    (x,), name = outcome.operands, outcome.op.name
    options = {"dtype": x.dtype} if name.endswith(("Sum", "Prod")) else {}
    with np.errstate(all="ignore"):
        if name in ALONG_AXIS:
            return ALONG_AXIS[name](x, outcome.attrs["axis"], **options)
        return getattr(np, name.lower())(x, outcome.attrs["axes"], **options)


def check(outcomes, exact=True):
    for outcome in outcomes:
        wanted, x = expected(outcome), outcome.operands[0]
        if exact or x.dtype.kind not in "fc":
            Samples.assert_bits(outcome, wanted)
        else:
            tolerance = 30 * float(np.finfo(x.dtype).eps)
            np.testing.assert_allclose(
                outcome.compiled, wanted, tolerance, tolerance * x.size**0.5, err_msg=outcome.label
            )


@pytest.mark.parametrize(
    ("dtype", "exact"), [*((d, True) for d in "?bhilBHILefdFD"), *((d, False) for d in "efD")]
)
def test_every_dtype(batch, samples, dtype, exact):
    x = samples.ordinary(dtype, (4, 70))
    if x.dtype.kind in "iu":
        x[0, :2] = np.iinfo(dtype).min, np.iinfo(dtype).max
    elif x.dtype.kind in "fc":
        x = np.sign(x) + x / 64
    for op in REDUCTIONS:
        if accepts(op, x):
            batch.add(op.name, x, axes=(1,))
    for name in ALONG_AXIS:
        if accepts(OPS[name], x):
            batch.add(name, x, axis=1)
    check(batch.run(exact), exact)


@pytest.mark.parametrize(("shape", "axes"), LAYOUTS, ids=str)
def test_every_layout(batch, samples, shape, axes):
    x = np.asarray(1 + samples.ordinary("d", shape) / 64)
    batch.add("Sum", x, axes=axes)
    batch.add("Min", x, axes=axes)
    batch.add("Any", np.asarray(x > 1.07), axes=axes)
    if len(axes) == 1:
        batch.add("Prod", x, axes=axes)
        batch.add("ArgMax", x.round(2), axis=axes[0])
        batch.add("CumSum", x, axis=axes[0])
    check(batch.run())


def test_every_layout_under_fast(batch, samples):
    for shape, axes in LAYOUTS:
        x = np.asarray(1 + samples.ordinary("d", shape) / 64)
        batch.add("Sum", x, axes=axes)
        batch.add("Prod", x, axes=axes[:1])
    check(batch.run(exact=False), exact=False)


@pytest.mark.parametrize("length", [3, 20, 4099])
def test_values_that_are_not_finite(batch, samples, length):
    x = np.tile(1 + samples.ordinary("d", (length,)) / 64, (7, 1))
    x[0, 0] = x[1, -1] = x[2, 1:] = np.nan
    x[3, 1] = -np.nan
    x[4, -1] = x[5, 0] = np.inf
    x[5, 1] = x[6] = -np.inf
    for name in ("Sum", "Prod", "Max", "Min"):
        batch.add(name, x, axes=(1,))
    for name in ALONG_AXIS:
        batch.add(name, x, axis=1)
    outcomes = batch.run()
    check(outcomes)
    for outcome in outcomes:
        if outcome.op.propagates_nan:
            assert not np.isfinite(outcome.compiled.reshape(7, -1)).all(axis=1).any()


def test_empty_axes_give_the_identity(batch):
    for op in REDUCTIONS:
        x = np.zeros((2, 0), float if accepts(op, np.zeros(1)) else bool)
        if op.ufunc.identity is None:
            with pytest.raises(GraphError, match="a reduced axis is empty"):
                batch.add(op.name, x, axes=(1,))
        else:
            batch.add(op.name, x, axes=(1,))
    check(batch.run())


@pytest.mark.parametrize("dtype", "efdD")
def test_short_sums_round_as_numpy_does(batch, samples, dtype):
    for shape, axis in [((50, 3), 1), ((50, 7), 1), ((16, 50), 0)]:
        x = samples.ordinary(dtype, shape)
        np.moveaxis(x, axis, 0)[:, 0] = -0.0
        batch.add("Sum", x, axes=(axis,))
    for outcome in batch.run():
        assert samples.identical(outcome.compiled, expected(outcome)).all(), outcome.label


def test_long_sums_stay_accurate_under_fast(batch, samples):
    count = 2_000_003
    for x in (samples.rng.random(count, "f"), np.full(count, 0.1, "f"), np.full(count, 0.01, "e")):
        batch.add("Sum", x, axes=(0,))
    for outcome in batch.run(exact=False):
        x = outcome.operands[0]
        assert samples.ulps(outcome.compiled, x.sum(dtype="d").astype(x.dtype)) <= 64


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "fast"])
@pytest.mark.parametrize(
    ("dtype", "size"), [("d", 1), ("d", 9), ("d", 4099), ("e", 640), ("F", 640)]
)
def test_finiteness(batch, dtype, size, exact):
    largest = np.full(size, np.finfo(dtype).max, dtype)
    cases = [(batch.add("AllFinite", largest), True)]
    for position, bad in [(0, np.nan), (-1, -np.inf)]:
        x = largest.copy()
        (x.imag if dtype == "F" else x)[position] = bad
        cases.append((batch.add("AllFinite", x), False))
    cases.append((batch.add("FiniteWhere", x, np.isfinite(x)), True))
    cases.append((batch.add("FiniteWhere", x, np.array(False)), True))
    cases.append((batch.add("FiniteWhere", x, np.array([[False], [True]])), False))
    batch.run(exact)
    for outcome, finite in cases:
        assert outcome.compiled == outcome.host == finite, outcome.label


@pytest.mark.parametrize(("exact", "loop"), [(True, "whole"), (True, "separate"), (False, "whole")])
def test_reductions_and_small_products_compile_in_a_loop(batch, samples, exact, loop):
    g, matrix = batch.g, 1 + samples.ordinary("d", (80, 90)) / 64
    vector, square = matrix.ravel(), matrix[:3, :3].copy()
    arrays = [matrix, vector, matrix[0], square, matrix.round().astype("i")]
    x, flat, row, thin, counts = map(batch.feed, arrays)
    cases = [
        (g.op("Sum", x, axes=(0, 1)), matrix.sum()),
        (g.op("Sum", x, axes=(0,)), matrix.sum(0)),
        (g.op("Sum", row, axes=(0,)), matrix[0].sum()),
        (g.op("Sum", counts, axes=(0, 1)), matrix.round().sum()),
        (g.op("Max", x, axes=(0, 1)), matrix.max()),
        (g.op("Prod", x, axes=(1,)), matrix.prod(1)),
        (g.op("ArgMin", flat, axis=0), matrix.argmin()),
        (g.op("CumSum", flat, axis=0), matrix.cumsum()),
        (g.op("AllFinite", x), True),
        (g.op("MatMul", flat, flat), vector @ vector),
        (g.op("MatMul", x, row), matrix @ matrix[0]),
        (g.op("MatMul", thin, thin), square @ square),
    ]
    found = batch.compile([tensor for tensor, _ in cases], exact, loop)
    for got, (_, wanted) in zip(found, cases, strict=True):
        np.testing.assert_allclose(got, wanted, 0 if exact else 1e-13)


@pytest.mark.parametrize("axes", [(2,), (-1,), (0, 0)])
def test_bad_axes_name_the_node(batch, axes):
    with pytest.raises(GraphError, match=r"node 'Sum_.*not distinct axes"):
        batch.add("Sum", np.zeros((2, 2)), axes=axes)


@pytest.mark.parametrize("seed", range(2))
def test_random_layouts(batch, seed):
    rng = np.random.default_rng(seed)
    for _ in range(8):
        shape = rng.choice([1, 2, 7, 8, 17, 65, 257, 1031], rng.integers(1, 5))
        while shape.prod() > 100_000:
            shape = shape[1:]
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.6).tolist())
        # Whole numbers, so that every order of summation gives the same answer.
        x = rng.integers(-1000, 1000, shape).astype(rng.choice(["f8", "f4", "i4"]))
        batch.add("Sum", x, axes=axes)
        batch.add("Max", x, axes=axes)
    for outcome in batch.run():
        np.testing.assert_array_equal(outcome.compiled, expected(outcome), outcome.label)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
def test_a_sum_of_rows_takes_only_the_first_of_its_row_numbers(batch, dtype):
    rng = np.random.default_rng(0)
    x, rows = rng.normal(size=(50, 3)).astype(dtype), rng.permutation(50)
    counts = [-1, 0, 1, 37, 50, 99]
    for count in counts:
        batch.add("SumOfRows", x, rows, np.int64(count))
    for outcome, count in zip(batch.run(), counts, strict=True):
        Samples.assert_bits(outcome, x[rows[: max(count, 0)]].sum(axis=0))
