"""Sums and products against NumPy itself, on the very strided arrays that a script would hold."""

import itertools

import numpy as np
import pytest

from tests.ops.conftest import LAYOUTS

UFUNCS = {"Sum": np.add, "Prod": np.multiply}


def terms(samples, name, dtype, shape):
    x = samples.ordinary(dtype, shape)
    return x if name == "Sum" or x.dtype.kind not in "fc" else 1 + x / 64


def reduced(outcome, x):
    return UFUNCS[outcome.op.name].reduce(x, outcome.attrs["axes"], outcome.type.dtype)


def check(batch, samples):
    for outcome in batch.run():
        samples.assert_bits(outcome, reduced(outcome, outcome.operands[0]))


def all_axes(rank):
    return [axes for n in range(rank) for axes in itertools.combinations(range(rank), n + 1)]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_axis_in_every_layout(batch, samples, layout):
    x = batch.laid_out(terms(samples, "Sum", "d", (3, 18, 131)), layout)
    factors = batch.laid_out(terms(samples, "Prod", "d", (3, 19)), layout)
    for name, operand in [("Sum", x), ("Prod", factors)]:
        for axes in all_axes(operand.ndim):
            batch.add_strided(name, operand, axes=axes)
    if layout in ("C", "Fortran"):
        assert batch.host_calls() == []
    check(batch, samples)


@pytest.mark.parametrize("dtype", "efFD")
def test_other_dtypes(batch, samples, dtype):
    for name, layout in [("Sum", "C"), ("Sum", "gaps"), ("Prod", "Fortran")]:
        x = batch.laid_out(terms(samples, name, dtype, (5, 150)), layout, in_place=False)
        for axes in all_axes(2):
            batch.add_strided(name, x, axes=axes)
    check(batch, samples)


def test_casts(batch, samples):
    for source, target in ["fd", "ld", "?d", "ef", "dD"]:
        x = samples.ordinary(source, (2, 9000))
        x = x * (2**55 + 12345) if source == "l" else x
        batch.add_strided("Sum", x, cast=target, axes=(1,))
        batch.add_strided("Sum", batch.laid_out(x, "Fortran"), cast=target, axes=(0, 1))
    check(batch, samples)


def test_lengths_on_both_sides_of_each_change_of_order(batch, samples):
    lengths = [0, 1, 2, 7, 8, 9, 15, 16, 17, 127, 128, 129, 136, 257, 8191, 8192, 8193, 300_007]
    for n in lengths:
        batch.add("Sum", samples.ordinary("d", (4, n)), axes=(1,))
    assert len(batch.host_calls()) == 1  # The empty one.
    batch.add("Sum", samples.ordinary("f", (300_007,)), axes=(0,))
    for layout in ("gaps", "padded rows", "reversed"):
        batch.add_strided(
            "Sum", batch.laid_out(samples.ordinary("d", (3, 8193)), layout), axes=(0, 1)
        )
    check(batch, samples)


def test_zeros_and_subnormals(batch, samples):
    for n, dtype in itertools.product((1, 9, 200), "fd"):
        tiny = np.finfo(dtype).smallest_subnormal
        x = np.array([[-0.0], [0.0], [tiny], [-3 * tiny]], dtype).repeat(n, 1)
        batch.add("Sum", x, axes=(1,))
        batch.add("Sum", x.T.copy(), axes=(0,))
        batch.add("Prod", np.where(np.arange(n), 1, x), axes=(1,))
    check(batch, samples)


@pytest.mark.parametrize("loop", [None, "whole"])
def test_every_run_time_length(batch, samples, loop):
    length = np.array(0)
    cases = [
        *(("Sum", dtype, (8300,), "C", (0,)) for dtype in "fdD"),
        *(("Sum", "d", (8300,), layout, (0,)) for layout in ("gaps", "reversed")),
        *(("Sum", "d", (300, 3), "C", axes) for axes in all_axes(2)),
        ("Prod", "d", (300,), "C", (0,)),
        ("Sum", "d", (300, 3), "Fortran", (0, 1)),
    ]
    for name, dtype, shape, layout, axes in cases:
        x = batch.laid_out(terms(samples, name, dtype, shape), layout)
        batch.add_strided(name, x, lengths=[{0: length}], axes=axes)
    if np.lib.NumpyVersion(np.__version__) >= "2.3.0":  # Older ones cut a run at 8,192 terms.
        assert len(batch.host_calls()) <= 1  # The last has a run-time length on its inner axis.
    launch = batch.launcher(batch.results[::2], loop=loop)
    for n in [*range(301), 8191, 8192, 8193, 8300]:
        length[...] = n
        for outcome, got in zip(batch.outcomes, launch(), strict=True):
            if n <= len(x := outcome.operands[0]):
                got = got if 0 in outcome.attrs["axes"] else got[:n]
                assert samples.identical(got, reduced(outcome, x[:n])).all(), (n, outcome.label)


def test_a_new_array_with_a_run_time_length_has_no_gaps(batch, samples):
    length, x = np.array(0), samples.ordinary("d", (7, 40))
    for axes in all_axes(2):
        batch.add_strided("Sum", x, lengths=[{1: length}], is_packed=True, axes=axes)
    launch = batch.launcher(batch.results[::2])
    for n in range(41):
        length[...] = n
        for outcome, got in zip(batch.outcomes, launch(), strict=True):
            got = got if 1 in outcome.attrs["axes"] else got[:n]
            expected = reduced(outcome, x[:, :n].copy())
            assert samples.identical(got, expected).all(), (n, outcome.label)
