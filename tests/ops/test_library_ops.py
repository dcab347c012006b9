"""Fourier transforms, factorisations, sorting and searching against NumPy."""

import itertools

import numpy as np
import pytest

from tests.ops.conftest import Samples
from xla_launch.graph import GraphError


def check(outcome, expected, exact):
    if exact:
        Samples.assert_bits(outcome, expected)
    else:
        tolerance = 64 * np.finfo(expected.dtype).eps * abs(expected).max()
        np.testing.assert_allclose(outcome.compiled, expected, 0, tolerance, err_msg=outcome.label)
    assert not outcome.flagged.any()


@pytest.mark.parametrize("kind", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize("exact", [True, False], ids=["exact", "fast"])
def test_fft(batch, samples, kind, exact):
    for dtype in "?blfd" if kind == "rfft" else "?blfdFD":
        batch.add("Fft", samples.ordinary(dtype, (3, 8)), kind=kind, axis=1, n=8)
    x = samples.ordinary("d" if kind == "rfft" else "D", (7, 2, 3))
    for n in (1, 4, 7, 19):
        batch.add("Fft", x, kind=kind, axis=0, n=n)
    for outcome in batch.run(exact):
        n, axis = outcome.attrs["n"], outcome.attrs["axis"]
        check(outcome, getattr(np.fft, kind)(outcome.operands[0], n, axis), exact)
    assert not exact or batch.host_calls() == []


def test_an_unknown_transform_lists_the_choices(batch):
    with pytest.raises(GraphError, match="kind is 'dct', not one of fft, ifft, rfft, irfft"):
        batch.add("Fft", np.zeros(4), kind="dct", axis=0, n=4)


@pytest.mark.parametrize(("dtype", "exact"), [*((d, True) for d in "fdFD"), ("D", False)])
def test_factorisations(batch, samples, dtype, exact):
    # Not symmetric, to show that Cholesky reads the lower triangle alone.
    stack = samples.ordinary(dtype, (2, 4, 4)) + 12 * np.eye(4, dtype=dtype)
    for name in ("Inv", "Cholesky", "Det"):
        batch.add(name, stack)
    batch.add("Solve", stack, samples.ordinary(dtype, (4,)))
    assert batch.host_calls() == []
    batch.add("Solve", stack[0], samples.ordinary(dtype, (3, 4, 2)))
    for outcome in batch.run(exact):
        check(outcome, getattr(np.linalg, outcome.op.name.lower())(*outcome.operands), exact)


@pytest.mark.parametrize("exact", [True, False], ids=["exact", "fast"])
def test_a_matrix_that_numpy_rejects_is_a_fault(batch, exact):
    for matrix in (np.ones((3, 3)), np.zeros((3, 3)), np.diag([1, np.nan, 1])):
        batch.add("Solve", matrix, np.zeros(3))
        batch.add("Inv", matrix)
        batch.add("Cholesky", matrix)
    batch.add("Det", np.eye(3) * 1e200)
    assert all(outcome.flagged.all() for outcome in batch.run(exact))


def test_a_singular_determinant_is_zero(batch):
    for n in (1, 2, 3, 5):
        batch.add("Det", np.ones((n, n)) * (n > 1))
    for outcome in batch.run():
        assert outcome.compiled == 0 and not outcome.flagged


@pytest.mark.parametrize("dtype", "?bhilBHILefd")
def test_sorting_and_searching(batch, samples, dtype):
    keys = samples.rng.permutation(np.tile(samples.edges(dtype), 2))
    x, table = keys.reshape(-1, 2), np.sort(keys[:7])
    cases = [
        (batch.add("Sort", x, axis=0), np.sort(x, 0, stable=True)),
        (batch.add("ArgSort", x, axis=0), np.argsort(x, 0, stable=True)),
        *(
            (batch.add("SearchSorted", table, x, side=s), table.searchsorted(x, s))
            for s in ("left", "right")
        ),
    ]
    batch.run()
    for outcome, expected in cases:
        assert samples.identical(outcome.compiled, expected).all(), outcome.label
        assert samples.identical(outcome.host, expected).all(), outcome.label
        assert not outcome.flagged.any()


def test_searching_tables_of_any_length(batch):
    for length, keys in itertools.product((0, 1, 2, 6, 8), (np.arange(-1, 9), np.array(3))):
        batch.add("SearchSorted", np.arange(length), keys, side="right")
    unsorted = batch.add("SearchSorted", np.array([1, 3, 2]), np.array(2), side="left")
    for outcome in batch.run()[:-1]:
        assert np.array_equal(outcome.compiled, np.searchsorted(*outcome.operands, "right"))
        assert not outcome.flagged.any()
    assert unsorted.flagged
