"""Every elementwise op in the registry, against NumPy's bits and NumPy's warnings."""

import itertools
import math
import warnings

import numpy as np
import pytest

from tests.ops.conftest import LAYOUTS
from xla_launch.graph import GraphError, TensorType
from xla_launch.ops import OPS
from xla_launch.ops.pointwise.elementwise import UFUNC_OPS
from xla_launch.ops.pointwise.transcendental import Transcendental

DTYPES = list(map(np.dtype, "?bhilBHILefdFD"))


def operands_for(samples, dtypes):
    """Every combination of edge values, then ordinary ones."""
    grids = np.meshgrid(*map(samples.edges, dtypes))
    return [np.concatenate([grid.ravel(), samples.ordinary(grid.dtype, (203,))]) for grid in grids]


def has_loop(ufunc, dtypes):
    try:
        return ufunc.resolve_dtypes((*dtypes, None))[:-1] == dtypes
    except TypeError:
        return False


def reported(outcome, operands, result):
    """Where the fault, or a check of the result, tells that NumPy may have warned."""
    if not outcome.op.raises_fp_errors:
        return outcome.flagged
    if result.dtype.kind == "c":
        return outcome.flagged | ~np.isfinite(result)
    new_nan = np.isnan(result) & ~np.any([np.isnan(x) for x in operands], axis=0)
    new_inf = np.isinf(result) & np.all([np.isfinite(x) for x in operands], axis=0)
    return outcome.flagged | new_nan | new_inf


def complaint(function, operands):
    with warnings.catch_warnings(), np.errstate(all="raise", under="ignore"):
        warnings.simplefilter("error")
        try:
            function(*operands)
        except (FloatingPointError, ValueError, Warning) as error:
            return error


def problems(samples, outcome, function):
    """Each way in which the op departs from `function`, with the first operands that show it."""
    operands, got = np.broadcast_arrays(*outcome.operands), outcome.compiled

    def where(mask, problem):
        if mask.any():
            examples = [x[mask][:3].tolist() for x in (*operands, got, outcome.host)]
            yield f"{outcome.label}: {problem} in {mask.sum()} places: {examples}"

    def select(mask):
        return [
            x[mask] if own.shape else own for x, own in zip(operands, outcome.operands, strict=True)
        ]

    sound = ~outcome.flagged
    expected = outcome.host.copy()
    # An integer loop may raise. A float loop's code may depend on an element's position.
    given = sound if got.dtype.kind in "biu" else np.ones_like(sound)
    if given.any():
        with np.errstate(all="ignore"):
            expected[given] = function(*select(given))
    yield from where(sound & ~samples.identical(got, expected), "wrong value")
    yield from where(~samples.identical(outcome.host, expected), "wrong host value")
    quiet = ~reported(outcome, operands, got)
    if quiet.any() and (error := complaint(function, select(quiet))):
        loud = [complaint(function, select(slice(i, i + 1))) is not None for i in range(got.size)]
        yield f"{outcome.label}: unreported {error}"
        yield from where(quiet & loud, "unreported warning")
    for position in outcome.op.propagates_nan:
        yield from where(~np.isfinite(operands[position]) & np.isfinite(got), "does not spread")


def check(samples, outcomes, function=None):
    found = [p for x in outcomes for p in problems(samples, x, function or x.op.host)]
    assert not found, "\n".join(found)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_ufuncs_match_numpy(batch, samples, dtype):
    operands = {count: operands_for(samples, [dtype] * count) for count in (1, 2)}
    for ufunc, op in UFUNC_OPS.items():
        if has_loop(ufunc, (dtype,) * ufunc.nin) and op.accepts(TensorType(dtype, ())):
            batch.add(op.name, *operands[ufunc.nin])
    check(samples, batch.run())
    if dtype.char in "fd":
        assert batch.host_calls() == []


def inexact_ufuncs(dtype):
    for ufunc, op in UFUNC_OPS.items():
        types = [TensorType(np.dtype(dtype), ())] * ufunc.nin
        has_kernel = has_loop(ufunc, (np.dtype(dtype),) * ufunc.nin) and op.accepts(*types)
        if has_kernel and not op.is_exact(*types):
            yield ufunc, op


@pytest.mark.parametrize(
    ("dtype", "loop"), [("d", "whole"), ("d", "separate"), ("f", "whole"), ("D", None)]
)
def test_ufuncs_of_scalars_match_numpy(batch, samples, dtype, loop):
    operands = np.zeros((), dtype), np.zeros((), dtype)
    outcomes = [batch.add(op.name, *operands[: ufunc.nin]) for ufunc, op in inexact_ufuncs(dtype)]
    launch, pairs = batch.launcher(batch.results, loop=loop), operands_for(samples, [dtype] * 2)
    for i in [*samples.rng.choice(pairs[0].size - 203, 300).tolist(), *range(-100, 0)]:
        operands[0][...], operands[1][...] = pairs[0][i], pairs[1][i]
        results = launch()
        for outcome, got, is_flagged in zip(outcomes, results[::2], results[1::2], strict=True):
            with np.errstate(all="ignore"):
                expected = outcome.op.host(*outcome.operands)
            assert is_flagged or samples.identical(got, expected), (outcome.label, operands)


@pytest.mark.parametrize("layout", LAYOUTS[1:])
def test_ufuncs_of_strided_arrays_match_numpy(batch, samples, layout):
    for dtype, names in [("d", "Exp Log Power Arctan2"), ("f", "Tanh"), ("D", "Multiply Absolute")]:
        x, y = (abs(samples.ordinary(dtype, (5, 67))) + samples.ordinary(dtype, ()) for _ in "xy")
        operands = batch.laid_out(x, layout), y
        for op in map(OPS.get, names.split()):
            batch.add_strided(op.name, *operands[: op.host.nin])
    for outcome in batch.run():
        with np.errstate(all="ignore"):
            samples.assert_bits(outcome, outcome.op.host(*outcome.operands))


@pytest.mark.parametrize("loop", [None, "whole", "separate"])
def test_scalar_functions_match_python(batch, samples, loop):
    x, y = np.zeros(()), np.zeros(())
    names = {"Sin": "sin", "Cos": "cos", "Exp": "exp", "Log": "log", "Tanh": "tanh", "Tan": "tan"}
    for op, name in names.items():
        batch.add(op, x, function=f"c.{name}")
    batch.add("Power", x, y, function="c.pow")
    batch.add("Power", x, np.array(2.0), constants=[1], function="c.pow")
    batch.add("Arctan2", x, y, function="c.atan2")
    batch.add("Hypot", x, y, function="math.hypot")
    launch = batch.launcher(batch.results[::2], loop=loop)
    for a, b in [(5e-324, 1.0), (1e-160, -0.0), *samples.rng.uniform(0, 9, (500, 2)).tolist()]:
        x[...], y[...] = a, b
        expected = [getattr(math, name)(a) for name in names.values()]
        expected += [a**b, a**2.0, math.atan2(a, b), math.hypot(a, b)]
        assert [*map(float, launch())] == expected


def test_ops_are_named_after_their_ufuncs():
    for ufunc, op in UFUNC_OPS.items():
        assert op.name == "".join(word.capitalize() for word in ufunc.__name__.split("_"))


def test_signed_and_unsigned_compare_exactly(batch, samples):
    signed, unsigned = operands_for(samples, ["l", "L"])
    for name in ("Less", "LessEqual", "Greater", "GreaterEqual", "Equal", "NotEqual"):
        batch.add(name, signed, unsigned)
        batch.add(name, unsigned, signed)
    check(samples, batch.run())


@pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning")
def test_casts_match_numpy(batch, samples):
    limits = [
        s * 2.0**n + d
        for n in (7, 8, 15, 16, 31, 32, 63, 64)
        for d in (-1, -0.5, 0)
        for s in (1, -1)
    ]
    # Rounding these through a narrower float first would give another answer.
    ties = [1 + 2.0**-11 + 2.0**-40, 65519.99999999]
    for source in map(np.dtype, "?bilBLefdD"):
        (x,) = operands_for(samples, [source])
        with np.errstate(all="ignore"):
            extra = np.array([2**60 + 2**36 + 1] if source.kind in "biu" else limits + ties)
            x = np.concatenate([x, extra.astype(source)])
        for target in DTYPES if source == np.float64 else map(np.dtype, "?blIefdF"):
            batch.add("Cast", x, dtype=target)
    for outcome in batch.run():
        check(samples, [outcome], lambda x, dtype=outcome.type.dtype: x.astype(dtype))


def test_choices_and_parts_match_numpy(batch, samples):
    for dtype in map(np.dtype, "?bLefdD"):
        mask, x = operands_for(samples, ["?", dtype])
        batch.add("Where", mask, x, x[::-1].copy())
        batch.add("Real", x)
        batch.add("Imag", x)
        if dtype.kind != "c":
            batch.add("Clip", *operands_for(samples, [dtype] * 3))
        if dtype.kind == "f":
            for bounds in [(0, 1), (-1, -0.0), (2, 1), (np.nan, 1), (0, np.nan)]:
                batch.add("Clip", x, *(np.array(bound, dtype) for bound in bounds))
    check(samples, batch.run())


def test_complex_keeps_both_parts(batch, samples):
    for dtype in "fd":
        batch.add("Complex", *operands_for(samples, [dtype] * 2))
    for outcome in batch.run():
        for z in (outcome.compiled, outcome.host):
            assert samples.identical(np.stack([z.real, z.imag]), np.stack(outcome.operands)).all()


def test_constant_and_scalar_operands(batch, samples):
    floats = [0, 1, 2, 3, 4, 5, -1, -2, -4, 0.5, -0.5, 1.5, -1.5, 0.1]
    for dtype, values in [("d", floats), ("l", [0, 1, -1, 2, 7, 70])]:
        (x,) = operands_for(samples, [dtype])
        for value in values:
            y = np.array(value, dtype)
            batch.add("Power", x, y, constants=[1])
            if value in (0.5, 2, -1, 7):
                batch.add("Power", x, y)
                batch.add("Power", y, x, constants=[0])
                for name in ("FloorDivide", "Remainder", "Maximum"):
                    batch.add(name, x, y, constants=[1])
    check(samples, batch.run())


@pytest.mark.parametrize("dtype", "dD")
def test_identities_that_floats_break_are_not_applied(batch, samples, dtype):
    x = samples.edges(dtype)
    for name in ("Add", "Subtract", "Multiply"):
        batch.add(name, x, x)
        for value in (0.0, -0.0, 1.0):
            batch.add(name, x, np.array(value, dtype), constants=[1])
            batch.add(name, np.full(x.shape, value, dtype), x, constants=[0])
    check(samples, batch.run())


def test_constants_rule_faults_out(batch):
    x = np.arange(5)
    for name in ("FloorDivide", "Remainder", "Fmod", "Power"):
        assert not batch.add(name, x, np.array(3), constants=[1]).has_predicate
    assert not batch.add("Power", x * 1.0, np.array(1.5), constants=[1]).has_predicate
    assert not batch.add("Divide", x * 1j, np.array(2j), constants=[1]).has_predicate
    assert not batch.add("Cast", np.array(2.5), constants=[0], dtype=np.dtype(int)).has_predicate


def test_ordinary_operands_do_not_fault(batch):
    for dtype, (ufunc, op) in itertools.product(map(np.dtype, "ldD"), UFUNC_OPS.items()):
        x = np.array([1, 2, 5], dtype)
        faults = type(op).error_predicate is not type(OPS["Add"]).error_predicate
        if faults and has_loop(ufunc, (dtype,) * ufunc.nin) and op.accepts(TensorType.of(x)):
            batch.add(op.name, *[x] * ufunc.nin)
    assert [outcome.label for outcome in batch.run() if outcome.flagged.any()] == []


def test_broadcasting_and_empty_operands(batch, samples):
    shapes = [((3, 1), (4,)), ((), (2, 2)), ((0, 3), (1, 3)), ((), ()), ((1,), ())]
    for (left, right), name in itertools.product(shapes, ("Subtract", "FloorDivide", "Hypot")):
        batch.add(name, samples.ordinary("d", left), samples.ordinary("d", right))
    for outcome in batch.run():
        samples.assert_bits(outcome, outcome.op.host(*outcome.operands))


@pytest.mark.parametrize("dtype", "efdFD")
def test_a_chain_of_ops_rounds_after_each(batch, samples, dtype):
    x, y, z = (samples.ordinary(dtype, (301,)) for _ in range(3))
    g, (a, b, c), third = batch.g, map(batch.feed, (x, y, z)), np.array(3, dtype)
    narrow = np.dtype("F" if dtype.isupper() else "e")
    chains = [
        (g.op("Add", g.op("Multiply", a, b), c), x * y + z),
        (g.op("Subtract", c, g.op("Square", a)), z - np.square(x)),
        (g.op("Add", g.op("Multiply", b, b), c), y * y + z),
        (g.op("Divide", g.op("Divide", a, b), g.const(third)), x / y / third),
        (g.op("Add", g.op("Add", a, g.const(third)), g.const(third)), x + third + third),
        (g.op("Multiply", g.const(third + z[0]), b), np.array(third + z[0]) * y),
        (
            g.op("Cast", g.op("Cast", a, dtype=narrow), dtype=x.dtype),
            x.astype(narrow).astype(dtype),
        ),
    ]
    for got, (_, expected) in zip(batch.compile([t for t, _ in chains]), chains, strict=True):
        assert samples.identical(got, expected).all()


@pytest.mark.parametrize("dtype", "FD")
def test_complex_with_real_operands(batch, samples, dtype):
    z, x = operands_for(samples, [dtype, dtype.lower()])
    g, widened = batch.g, x.astype(dtype)
    a, b = batch.feed(z), g.op("Cast", batch.feed(x), dtype=z.dtype)
    tensors = [g.op("Multiply", a, b), g.op("Multiply", b, a), g.op("Divide", a, b)]
    with np.errstate(all="ignore"):
        expected = [z * widened, widened * z, z / widened]
    for got, wanted in zip(batch.compile(tensors), expected, strict=True):
        assert samples.identical(got, wanted).all()


@pytest.mark.parametrize("dtype", "fd")
def test_transcendentals_match_over_their_range(batch, samples, dtype):
    rng, count, info = samples.rng, 3000, np.finfo(dtype)
    reach = float(np.log(info.max))
    sizes = [
        np.exp(rng.uniform(-reach / 2, reach, count)),
        1 + rng.choice([-1, 1], count) * np.exp(rng.uniform(-36, 0, count)),
        rng.uniform(0, 4, count),
        rng.uniform(0, reach * 1.5, count),
        # Each neighbour of the operands at which exp, cosh and exp2 overflow.
        *(
            t + np.arange(-9, 9) * np.spacing(info.dtype.type(t))
            for t in (reach, reach + np.log(2), info.maxexp)
        ),
    ]
    x = np.concatenate([*sizes, *(-size for size in sizes)]).astype(dtype)
    for ufunc, op in UFUNC_OPS.items():
        if (isinstance(op, Transcendental) or ufunc is np.cbrt) and ufunc.nin == 1:
            batch.add(op.name, x)
    check(samples, batch.run())


@pytest.mark.parametrize(
    ("operands", "cause"),
    [
        ((np.zeros(2), np.zeros(3)), "do not broadcast"),
        ((np.zeros(2), np.zeros(2, int)), "no kernel for these dtypes"),
    ],
)
def test_bad_operands_name_the_node(batch, operands, cause):
    with pytest.raises(GraphError, match=f"node 'Add_.*{cause}"):
        batch.add("Add", *operands)


@pytest.mark.parametrize("dtype", [np.longdouble, "m8[s]", ">f8", object])
def test_foreign_dtypes_are_not_accepted(dtype):
    assert not OPS["Add"].accepts(*[TensorType(np.dtype(dtype), ())] * 2)
