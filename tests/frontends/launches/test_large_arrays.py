"""The faster lowerings, which begin only at sizes that the other tests do not reach."""

import numpy as np
import pytest

from tests.frontends.differential import compiled, run_both
from tests.passes.dumps import stages
from xla_launch.frontends.numpy.dispatch.transaction import parallel_fill
from xla_launch.metrics.events import Reason

RANDOM = "rng = np.random.default_rng(0)\n"


@pytest.mark.parametrize("large", ["1.0", "1e6", "1e300"])
def test_sines_are_accurate_beside_their_zeros_and_for_huge_angles(tmp_path, large):
    found = compiled(
        RANDOM + "def f(x):\n    return np.sin(x), np.cos(x), x + 1, x + 2\n"
        "zeros = rng.integers(-600000, 600000, 500) * (np.pi / 2)\n"
        f"x = np.r_[zeros, rng.normal(size=500), {large}]\n"
        "x[0] = -0.0\nsine, cosine, _, _ = f(x)",
        tolerance=4,
        numerics="fast",
        dump_ir=str(tmp_path),
    ).variables
    assert "stablehlo.floor" in stages(tmp_path)["stablehlo"]  # The series counts quarter turns.
    assert np.signbit(found["sine"][0])
    np.testing.assert_array_max_ulp(found["sine"], np.sin(found["x"]), 3)
    np.testing.assert_array_max_ulp(found["cosine"], np.cos(found["x"]), 3)


def test_a_segment_longer_than_any_before_is_left_to_python():
    report = run_both("""
        def sums(offsets, values):
            out = np.zeros(len(offsets) - 1, int)
            for i in range(len(offsets) - 1):
                out[i] = values[offsets[i] : offsets[i + 1]].sum()
            return out
        values = np.arange(90)
        short = sums(np.arange(0, 40, 2), values)
        long = sums(np.r_[np.arange(0, 38, 2), 90], values)
    """)
    assert report.launches and Reason.RUNTIME_CHECK in report.fallbacks


@pytest.mark.parametrize("change", ["W[i] += 1", "X[i + 1] *= 2", "X[30] = np.inf * (1 + i)"])
@pytest.mark.parametrize(
    "options", [{}, {"numerics": "fast", "tolerance": 16}], ids=["exact", "fast"]
)
def test_a_product_sees_what_the_loop_changes(change, options):
    source = "def f(W, X, out):\n    for i in range(30):\n        out[i] = W @ X[i]\n"
    source += f"        {change}\nout = np.zeros((30, 40))\n"
    source += "f(rng.normal(size=(40, 50)), rng.normal(size=(31, 50)), out)"
    assert run_both(RANDOM + source, **options).launches


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i8"])
def test_large_arguments_are_read_at_every_alignment(tmp_path, dtype):
    source = f"""
        def f(a):
            return (a[1:] + a[:-1]) * 2 - a[1:] + 1
        n, found = 512 * 520, {{}}
        room = np.zeros(n * 16 + 8192, np.uint8)
        page, size = -room.ctypes.data % 4096, np.dtype("{dtype}").itemsize
        for start in (page, page + 8, page + 16, page + 56, page + 4040):
            a = room[start : start + n * size].view("{dtype}").reshape(512, 520)
            np.copyto(a, np.random.default_rng(1).integers(99, size=a.shape))
            found[len(found)] = f(a)
        del room, page, start, a
    """
    assert run_both(source, dump_ir=str(tmp_path)).launches >= 5
    assert "windowed={0}" in stages(tmp_path)["index"]


@pytest.mark.parametrize("bits", ["PCG64", "PCG64DXSM", "Philox"])
@pytest.mark.parametrize("method", ["random", "standard_normal", "standard_exponential"])
def test_many_draws_keep_the_stream_and_the_final_state(monkeypatch, bits, method):
    monkeypatch.setattr(parallel_fill, "shared_thread_limit", lambda: 2)
    # Drawing happens on the host, so no dump shows it.
    fill, filled = parallel_fill._fill_in_halves, []

    def watched(*arguments):
        filled.append(fill(*arguments))
        return filled[-1]

    monkeypatch.setattr(parallel_fill, "_fill_in_halves", watched)
    compiled(f"""
        rng, x = np.random.Generator(np.random.{bits}(5)), np.zeros(9001)
        before = rng.integers(9, size=1, dtype=np.uint32)
        for _ in range(99):
            x = x * 0.5 + rng.{method}(9001)
        after = rng.integers(2**32, size=3, dtype=np.uint32)
    """)
    assert (bits == "Philox") == (not filled)
    assert all(count > 0.9 * 11 * 9001 for count in filled)


def test_histograms_put_values_on_an_edge_where_numpy_does():
    compiled("""
        def f(x, bins):
            return np.histogram(x, bins), np.histogram(x, bins, (-0.3, 0.9))
        edges = np.linspace(-0.3, 0.9, 37)
        x = np.r_[edges, np.nextafter(edges, 9), np.nextafter(edges, -9), np.linspace(-1, 1, 361)]
        x = x[abs(x) > 1e-300]
        found = f(x, 36), f(x * 3, 36), f(x, 1)
    """)
