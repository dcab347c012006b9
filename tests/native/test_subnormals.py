"""Compiled NumPy code keeps subnormal numbers, and leaves the floating-point mode as it was."""

import numpy as np
import pytest

from tests.native.conftest import compiled, function_of
from xla_launch.ops.builder import build_function

both_numerics = pytest.mark.parametrize("exact", [True, False], ids=["exact", "fast"])


def subnormals(size, dtype=np.float64):
    return (np.arange(1, size + 1) % 1000 * 64).astype(f"u{np.dtype(dtype).itemsize}").view(dtype)


def assert_kept(build, arguments, expected, exact, **options):
    executable = compiled(function_of(build, *arguments), arguments, exact, **options)
    for _ in range(5):  # Which thread runs a kernel varies.
        for got, wanted in zip(executable(arguments), expected, strict=True):
            assert got.tobytes() == wanted.tobytes()


@both_numerics
@pytest.mark.parametrize(("size", "threads"), [(5, 1), (1 << 18, 2)], ids=["serial", "threaded"])
def test_in_one_kernel(size, threads, exact):
    def build(g, x, y):
        return [g.op("Add", x, x), g.op("Sqrt", y), g.op("Greater", x, g.const(0.0))]

    x, y = subnormals(size), subnormals(size, np.float32)
    assert_kept(build, (x, y), [x + x, np.sqrt(y), x > 0], exact, threads=threads)


@both_numerics
def test_in_independent_kernels_and_calls(exact):
    def build(g, *xs):
        doubled = [g.op("Add", x, x) for x in xs]
        return [*doubled, *(g.op("Sum", x, axes=(0,)) for x in xs), g.op("Sort", xs[0], axis=0)]

    xs = tuple(subnormals(5000 + i)[::-1].copy() for i in range(10))
    assert_kept(build, xs, [*(x + x for x in xs), *(x.sum() for x in xs), np.sort(xs[0])], exact)


@both_numerics
@pytest.mark.parametrize("whole_loops", [False, True])
def test_in_a_loop(exact, whole_loops):
    def build(g, i, x):
        cond = build_function([i, x], [g.op("Less", i, g.const(3))])
        halved = g.op("Multiply", x, g.const(0.5))
        body = build_function([i, x], [g.op("Add", i, g.const(1)), halved])
        return g.outputs("While", i, x, cond=cond, body=body)[1:]

    x = subnormals(1 << 17)
    assert_kept(build, (np.array(0), x), [x / 8], exact, whole_loops=whole_loops)


@both_numerics
def test_in_constants_that_xla_folds(exact):
    def build(g, x):
        tiny = g.op("Multiply", g.const(np.full(5, 1e-300)), g.const(1e-10))
        return [g.op("Add", x, tiny), g.op("Cast", g.const(1e-40), dtype=np.dtype("f"))]

    x = subnormals(5)
    assert_kept(build, (x,), [x + 1e-300 * 1e-10, np.float32(1e-40)], exact)


@pytest.mark.slow
def test_the_scripts_mode_and_its_jax_are_left_alone(sandbox):
    source = """
        import ctypes, ctypes.util
        import jax.numpy as jnp
        import numpy as np

        libm = ctypes.CDLL(ctypes.util.find_library("m"))

        def show():
            large = jnp.full(1 << 19, 1e-40) * 0.5 + jnp.full(1 << 19, 1e-41)
            print(np.unique(large), jnp.float32(1e-40) * 0.5)
            print(libm.fegetround(), np.float64(1e-310) * 0.5)

        def decay(x):
            for _ in range(40):
                x = x * 0.5 + x * 0.125
            return x

        show()
        print(np.unique(decay(np.full(1 << 18, 1e-305))))
        show()
        """
    assert "e-314" in sandbox.same_when_compiled(sandbox.write("job.py", source)).stdout
