"""Matrix products against NumPy itself, on the very strided arrays that a script would hold."""

import itertools

import numpy as np
import pytest

from tests.ops.conftest import LAYOUTS

both_functions = pytest.mark.parametrize("attrs", [{}, {"function": "dot"}], ids=["matmul", "dot"])


def product(outcome, *operands):
    return getattr(np, outcome.attrs.get("function", "matmul"))(*operands)


def check(batch, samples, loop=None):
    for outcome in batch.run(loop=loop):
        samples.assert_bits(outcome, product(outcome, *outcome.operands))


@both_functions
def test_matrices_and_vectors_in_every_layout(batch, samples, attrs):
    for shapes in [((9, 37), (37, 9)), ((9, 37), (37,)), ((37,), (37, 5)), ((37,), (37,))]:
        left, right = (
            {name: batch.laid_out(samples.ordinary("d", shape), name) for name in LAYOUTS}
            for shape in shapes
        )
        pairs = [pair for name in LAYOUTS for pair in [(name, "C"), ("Fortran", name)]]
        for first, second in pairs:
            batch.add_strided("MatMul", left[first], right[second], **attrs)
    check(batch, samples)


@both_functions
def test_the_common_products_are_native_calls(batch, samples, attrs):
    shapes = [((3, 3), (3, 3)), ((50, 70), (70,)), ((70,), (70,)), ((90, 80), (80, 100))]
    for dtype, (first, second) in itertools.product("fdD", shapes):
        batch.add(
            "MatMul", samples.ordinary(dtype, first), samples.ordinary(dtype, second), **attrs
        )
    x = batch.laid_out(samples.ordinary("d", (20, 30)), "Fortran")
    batch.add_strided("MatMul", x, samples.ordinary("d", (30,)), **attrs)
    assert batch.host_calls() == []
    check(batch, samples)


@both_functions
def test_casts_single_elements_and_zeros(batch, samples, attrs):
    for dtypes in ["fd", "dl", "Dd"]:
        x, y = (batch.laid_out(samples.ordinary(d, (12, 12)), "Fortran") for d in dtypes)
        batch.add_strided("MatMul", x, y, cast=np.result_type(x, y), **attrs)
    for shapes in [
        ((1,), (1,)),
        ((1, 1), (1, 1)),
        ((4, 1), (1, 3)),
        ((1, 9), (9, 1)),
        ((2,), (2,)),
    ]:
        for value in (-0.0, 5e-324):
            batch.add("MatMul", np.full(shapes[0], value), np.full(shapes[1], 3.0), **attrs)
    check(batch, samples)


@both_functions
def test_a_matrix_times_its_own_transpose(batch, samples, attrs):
    for layout, dtype in zip(("C", "Fortran", "padded rows", "C"), "dddf", strict=True):
        x = batch.laid_out(samples.ordinary(dtype, (23, 301)), layout)
        tensor, mirrored, copy = (
            batch.g.op("Transpose", batch.feed(x), axes=(1, 0)),
            x.T,
            x.copy().T,
        )
        batch.views |= {id(mirrored): (tensor, mirrored), id(copy): (tensor, copy)}
        batch.add_strided("MatMul", x, mirrored, is_gram=True, **attrs)
        # The same tensor, but in the script a copy: NumPy then takes its general routine.
        batch.add_strided("MatMul", x, copy, **attrs)
    check(batch, samples)


def test_stacks(batch, samples):
    for layout in ("C", "Fortran", "broadcast"):
        x = batch.laid_out(samples.ordinary("d", (900, 4, 11)), layout)
        batch.add_strided("MatMul", x, samples.ordinary("d", (11, 5)))
        batch.add_strided("MatMul", samples.ordinary("d", (2, 1, 3, 4)), x)
    assert batch.host_calls() == []
    check(batch, samples)


@pytest.mark.parametrize("loop", [None, "whole"])
def test_every_run_time_length(batch, samples, loop):
    length, size = np.array(0), 140
    cases = [
        ((size,), "C", 0, (size,), "C", 0, {}),
        ((size,), "C", 0, (size,), "gaps", 0, {"function": "dot"}),
        ((size,), "reversed", 0, (size,), "C", 0, {}),
        ((6, size), "C", 1, (size,), "C", 0, {}),
        ((size,), "C", 0, (size, 6), "C", 0, {"function": "dot"}),
        ((size, 21), "C", 0, (21, 5), "Fortran", None, {}),
        ((21,), "C", None, (21, size), "C", 1, {}),
    ]
    axes = [(case[2], case[5]) for case in cases]
    for (first, a, _, second, b, _, attrs), ragged in zip(cases, axes, strict=True):
        x, y = (batch.laid_out(samples.ordinary("d", s), n) for s, n in [(first, a), (second, b)])
        lengths = [{} if axis is None else {axis: length} for axis in ragged]
        batch.add_strided("MatMul", x, y, lengths=lengths, **attrs)
    launch = batch.launcher(batch.results[::2], loop=loop)
    for n in range(size + 1):
        length[...] = n
        for outcome, ragged, got in zip(batch.outcomes, axes, launch(), strict=True):
            pairs = zip(outcome.operands, ragged, strict=True)
            operands = (x if a is None else x[*[slice(None)] * a, :n] for x, a in pairs)
            expected = product(outcome, *operands)
            got = got[*map(slice, expected.shape)]
            assert samples.identical(got, expected).all(), (n, outcome.label)


def test_einsum_of_strided_arrays(batch, samples):
    for layout, equation in itertools.product(LAYOUTS, ("ij,ij->", "ij,kj->ik")):
        x, y = (batch.laid_out(samples.ordinary("d", (7, 33)), name) for name in (layout, "C"))
        batch.add_strided("Einsum", x, y, equation=equation)
    for outcome in batch.run():
        samples.assert_bits(outcome, np.einsum(outcome.attrs["equation"], *outcome.operands))
