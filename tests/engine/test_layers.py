"""Convolutions and einsums, which are matrix products on the host and in compiled code alike."""

import tracemalloc

import numpy as np
import pytest

from tests.passes.dumps import stages
from xla_launch.engine import GraphError, ops, trace

RNG = np.random.default_rng(0)


def run_both(make_context, tmp_path, build, *arrays):
    """The result, which has the same bits either way, and the graph that was compiled."""
    function, context = trace(build, *arrays), make_context(min_cluster_size=1, dump_ir=tmp_path)
    compiled = np.asarray(context.call(function, *arrays))
    on_host = np.asarray(make_context(compile="never").call(function, *arrays))
    assert compiled.tobytes() == on_host.tobytes() and context.stats().launches == 1
    return compiled, stages(tmp_path)["call_out.changed"]


def convolved(x, kernel, strides, dilations):
    extents = [(n - 1) * d + 1 for n, d in zip(kernel.shape, dilations, strict=False)]
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(float), extents, (1, 2))
    windows = windows[:, :: strides[0], :: strides[1], :, :: dilations[0], :: dilations[1]]
    return np.einsum("nhwcij,ijco->nhwo", windows, kernel)


@pytest.mark.parametrize(
    ("dtype", "shape", "kernel", "strides", "dilations", "limit"),
    [
        ("f", (2, 9, 11, 5), (3, 2, 5, 7), (2, 1), (1, 3), None),
        ("e", (1, 6, 6, 3), (3, 3, 3, 1), (1, 1), (1, 1), None),
        ("d", (1, 4, 4, 2), (4, 4, 2, 3), (1, 1), (1, 1), None),
        ("f", (5, 9, 9, 4), (3, 3, 4, 6), (1, 1), (1, 1), 15_000),  # Two images in a block.
        ("d", (2, 9, 9, 4), (3, 3, 4, 6), (1, 2), (1, 1), 3_500),  # Three rows in a block.
    ],
)
def test_a_convolution(
    make_context, tmp_path, monkeypatch, dtype, shape, kernel, strides, dilations, limit
):
    if limit:
        monkeypatch.setattr("xla_launch.backend.server.SERVER.has_failed", True)
        for module in ("ops.array.windows", "passes.call_out.convolutions"):
            monkeypatch.setattr(f"xla_launch.{module}.MAX_PATCH_BYTES", limit)
    x, kernel = RNG.normal(size=shape).astype(dtype), RNG.normal(size=kernel).astype(dtype)
    attrs = {"strides": (1, *strides, 1), "dilations": (1, *dilations, 1), "padding": "VALID"}
    found, listing = run_both(
        make_context, tmp_path, lambda x, kernel: ops.Conv2D(x, kernel, **attrs), x, kernel
    )
    expected = convolved(x, kernel, strides, dilations)
    np.testing.assert_allclose(found, expected, 0, 50 * np.finfo(dtype).eps)
    assert ("HostCall" in listing) == bool(limit)


def test_a_convolution_on_the_host_holds_few_of_its_patches(make_context, monkeypatch):
    monkeypatch.setattr("xla_launch.ops.array.windows.MAX_PATCH_BYTES", 1 << 16)
    x, kernel = np.ones((1, 200, 200, 4), "f"), np.ones((7, 7, 4, 1), "f")
    with make_context(compile="never"):
        tracemalloc.start()
        result = ops.Conv2D(x, kernel, strides=(1, 1, 1, 1), padding="VALID").numpy()
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert (result == kernel.size).all() and peak < 5 * x.nbytes


@pytest.mark.parametrize(
    ("equation", "shapes", "is_product"),
    [
        ("aecd,abcd->acbe", [(2, 3, 4, 5), (2, 6, 4, 5)], True),
        ("abcd,dce->eba", [(2, 3, 4, 5), (5, 4, 6)], True),
        ("i,i->", [(9,), (9,)], True),
        ("ij,jk->i", [(2, 3), (3, 4)], False),
        ("ii,ik->k", [(3, 3), (3, 4)], False),
        ("bij,bjk->bik", [(1, 2, 3), (5, 3, 4)], False),
    ],
)
def test_an_einsum(make_context, tmp_path, equation, shapes, is_product):
    a, b = (RNG.normal(size=shape) for shape in shapes)
    found, listing = run_both(
        make_context, tmp_path, lambda a, b: ops.Einsum([a, b], equation=equation), a, b
    )
    np.testing.assert_allclose(found, np.einsum(equation, a, b), 0, 1e-13, strict=True)
    assert ("numpy.matmul" in listing) == is_product


@pytest.mark.parametrize("equation", ["ij,jk->ix", "ij,jk->ikk", "ij,kj->ik", "i,ik->k"])
def test_an_einsum_that_does_not_fit_names_its_node(context, equation):
    with pytest.raises(GraphError, match="Einsum"):
        ops.Einsum([np.ones((2, 3)), np.ones((3, 4))], equation=equation)
