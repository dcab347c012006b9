"""Where arrays lie in memory decides NumPy's last bits, so the tracer must know it or refuse."""

import ctypes
import platform
import sys

import numpy as np
import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.rules.numeric import complex_scalars, layouts, temporaries

ARRAYS = """
rng = np.random.default_rng(1)
def draw(*shape):
    return rng.uniform(0.1, 0.9, shape) + 1j * rng.uniform(0.1, 0.9, shape)
"""
# Each has 256 KiB, from which size NumPy reuses a temporary.
LARGE = """
a, b, f = draw(128, 128), draw(128, 128), np.asfortranarray(draw(128, 128))
z, w, order, log = 0.3 + 0.7j, np.complex128(0.7 - 0.1j), np.arange(128)[::-1].copy(), []
class Box:
    def kept(self, x):
        self.x = x * 2
        return self.x
    def replace(self):
        self.x = a * 3
        return a + 1
def doubled(x):
    y = x * 2
    return y
box = Box()
box.x = a.copy()
"""
SMALL = """
a, b, c, A, B = (draw(*shape).astype("c8") for shape in [[40]] * 3 + [[40, 40]] * 2)
e, o, x, y = np.array([2, 0.5, -1, 1] * 10, 'f4'), np.array(a[0]), B[:, 0], B[:, 1]
"""


def loop(setup, *statements, trips=3):
    return ARRAYS + setup + f"for i in range({trips}):\n " + "\n ".join(statements)


def results(*expressions):
    return [f"r{number} = {expression}" for number, expression in enumerate(expressions)]


@pytest.mark.parametrize(
    "expressions",
    [
        ["a * (b + i)", "(a + i) * b", "(a + 1) * (b + i)", "np.multiply(a, b + i)"],
        ["z * (b + i)", "w * (b + i)", "a[0] * (b + i)", "a[1:] * (b[1:] + i)"],
        ["a * doubled(b)", "a * box.kept(b)", "a * (t := b + i)", "a * (b + i).T"],
        ["a * np.fft.fft(b)", "a * np.roll(b, i, 0)", "a * np.roll(b, i)", "a * b.conj()"],
        ["a * b[order]", "a * b[:, order]", "a * (b + 1 if i else b)", "a.real * (b + i)"],
        ["(f + i) - a", "a + (f + i)", "a - (f + i)", "np.add(f + i, a)", "(a + f * 2).sum(0)"],
        ["(z * (b[: 128 - i] + 1)).sum(0)", "(z * b[a.real > 0.2 * i]).sum()"],
    ],
)
def test_a_large_temporary_takes_the_result(expressions):
    compiled(loop(LARGE, *results(*expressions)))


@pytest.mark.parametrize(
    "expression",
    [
        "box.x * box.replace()",
        "a * f.reshape(64, 256).reshape(f.shape)",
        "a * np.tile(b[:64], (2, 1))",
    ],
)
def test_an_operand_that_may_be_a_temporary_gives_numpys_bits(expression):
    run_both(loop(LARGE, f"r = {expression}"))


@pytest.mark.parametrize("name", sorted(temporaries.OWNING_FUNCTIONS))
def test_an_owning_function_returns_no_view(name):
    for x in (np.ones((4, 6)), np.ones((4, 6)).T, np.ones((4, 6))[::-2]):
        special = {
            "asarray": [x, complex], "astype": [x, complex], "clip": [x, 0, 1], "dot": [x, x.T],
            "matmul": [x, x.T], "outer": [x, x], "where": [x, x, x], "pad": [x, 1],
            "full": [3, 1], "full_like": [x, 1], "normal": [0, 1, 3], "uniform": [0, 1, 3],
            "take": [x, [0], 1], "ravel": [x[:, ::-1]],
            **{name: [x, 1] for name in ("cumsum", "cumprod", "max", "min", "mean", "sum", "prod")},
            **{name: [3] for name in ("empty", "ones", "zeros", "rand", "randn", "random")},
            "standard_normal": [3], "repeat": [x, 2],
        }  # fmt: skip
        owners = (np, np.fft, np.random.RandomState(0), np.ndarray)
        function = next(f for owner in owners if callable(f := getattr(owner, name, None)))
        assert function(*special.get(name, [x])).flags.owndata


@pytest.mark.parametrize(
    "statements",
    [
        ["A[i] *= b[::-1]", "B[i] *= B[i - 1]", "c[:20] *= c[20:]", "np.square(b, out=A[:, i])"],
        results("o * b[i]", "a[i, None] * b[i, None]", "A[i : i + 1, :1] * b[i : i + 1]"),
        results("np.multiply.outer(B[i, ::-1], b[:1])", "np.power.outer(B[i], e)"),
        ["A[i] = a ** (i % 5 - 1)", "B[i] = a ** (i % 5 * 0.5)", "c[i] = (a ** e[i]).sum()"],
        ["A[i] = a.real ** (i % 5 - 1) + a.real ** np.float32(0.5)", "B[i] **= i % 5 - 1"],
        ["c[i] = (A[:, : i + 1] * 2)[1:].sum() + (A[: i + 1] * 2)[:, 1:].sum()"],
    ],
)
def test_outputs_single_elements_and_short_cuts_are_compiled(statements):
    compiled(loop(SMALL, *statements, trips=39))


@pytest.mark.parametrize(
    "statement",
    [
        "a[i : i + 1] *= b[i]",
        "o *= b[i] / abs(b[i])",
        "A[i, : i % 3 + 1] *= b[: i % 3 + 1]",
        "A[i][e > 2 - i % 2] *= b[i]",
        "A[i, ::-1] *= b",
        "np.square(B[i, ::2], out=A[i, ::2])",
        "A[i, ::2] **= 2",
        "A[:, i] **= 2",
        "A[:, i] *= A[:, i - 1]",
        "A[i, :-1] *= A[i, 1:]",
        "c[i] = np.square(a[i])",
        "x *= y / abs(y); x *= y",
        "A[: i + 1, : i + 1] += B[: i + 1, : i + 1][:, ::-1] * B[: i + 1, : i + 1]",
        "c[i] = (A[:, : i % 3 + 1] * 2)[:, 0] @ b",
        "c[i] = (A[:, : i % 3 + 2] * 2)[:, :2].sum()",
    ],
)
def test_where_numpy_runs_other_code_the_bits_are_its_own(statement):
    run_both(loop(SMALL, statement, trips=39))


def test_numbers_as_bounds_of_an_array_with_gaps():
    setup = "x = np.full((131, 3, 6), -0.0)\n"
    compiled(loop(setup, *results("np.clip(x[::-1, :, ::2], 0, 1)", "x[:, 1:].clip(0, 1) * 2")))


def test_an_exponent_that_comes_to_have_a_short_cut():
    source = "def f(a, p):\n    return (a + 1) ** p * 2 + a\n"
    compiled(ARRAYS + source + "a = draw(50)\nr = list(map(f, [a] * 3, [1.7, 0.5, 1.3]))")


@pytest.mark.slow
@pytest.mark.parametrize(
    "statement",
    ["r = T @ M", "r = np.dot(T, M)", "r = M.T @ N", "r = S[i % 2].T @ S[0]", "r = N.T @ M; N = M"],
)
def test_a_product_sees_a_matrix_and_its_transpose_under_any_name(statement):
    setup = "M, S = rng.random((37, 21)), rng.random((2, 37, 21))\nT, N = M.T, M.copy()\n"
    setup += "M[0, 0] = N[0, 0] = S[0, 0, 0] = np.nan\n"
    report = run_both(loop(setup, statement))
    assert report.launches


def test_a_matrix_and_a_transpose_made_earlier_are_compiled():
    compiled(loop("M = rng.random((37, 21))\nT, N = M.T, M.copy()\n", "r = T @ M + i", "s = T @ N"))


SUMS = """
def f(x):
    return x.sum(dtype=float) * 2 + x[::2].sum() * 3 + 1
x = rng.random(30_000)
"""


def test_an_unaligned_array_is_left_to_numpy():
    moved = "y = np.zeros(x.nbytes + 1, 'u1')[1:].view(float)\ny[:] = x\n"
    assert run_both(ARRAYS + SUMS + moved + "r = f(x), f(y), f(x)").launches == 2


def test_another_buffer_size_is_left_to_numpy():
    calls = (
        "x = x.astype('f4')\nr = f(x)\nnp.setbufsize(160)\ns = f(x)\nnp.setbufsize(8192)\nt = f(x)"
    )
    assert run_both(ARRAYS + SUMS + calls).launches == 2


@pytest.mark.skipif((sys.platform, platform.machine()) != ("linux", "x86_64"), reason="sets MXCSR")
@pytest.mark.parametrize("bits", [0x8000, 0x40, 0x4000], ids=["FTZ", "DAZ", "upwards"])
def test_another_floating_point_mode_is_left_to_numpy(bits):
    libm = ctypes.CDLL("libm.so.6")
    usual, changed = (ctypes.c_uint32 * 8)(), (ctypes.c_uint32 * 8)()
    libm.fegetenv(usual), libm.fegetenv(changed)
    changed[7] |= bits
    source = loop("x = rng.random(9) * 1e-307\n", "x = x * 0.1 + x / 300")
    compiled(source)
    libm.fesetenv(changed)
    try:
        report = run_both(source)
    finally:
        libm.fesetenv(usual)
    assert not report.launches and "the process" in report.refusals[-1].detail


@pytest.mark.parametrize("kind", ["complex", "np.complex64"])
def test_contracted_arithmetic_of_complex_numbers_is_left_to_python(monkeypatch, kind):
    monkeypatch.setattr(complex_scalars, "_is_contracted", lambda kind: True)
    assert not run_both(f"z = {kind}(0.3j)\nfor i in range(9):\n z = z * z + 0.1 - z").launches


@pytest.mark.parametrize(
    "use",
    ["y[:i].sum()", "y[:i] @ x[:i]", "(w[:i] @ y).sum()", "np.dot(y[:, None], w[1, :1]).sum()"],
)
def test_an_overflow_that_a_sum_or_a_product_does_not_read_still_warns(use):
    source = f"""
    def f(x, w, out):
        for i in range(6):
            y = x * w[i]
            out[i] = {use}
    x, w, out = np.arange(6.0), np.ones((6, 6)), np.zeros(6)
    w[0, 5], w[1, 0] = 1e308, 0
    f(x, w, out)
    """
    assert run_both(source).launches


@pytest.mark.parametrize(
    "product", ["x @ x", "np.convolve(x, x)", "np.einsum('i,ij', x, m, optimize=True)"]
)
def test_a_blas_that_rounds_by_address_is_left_to_numpy(monkeypatch, product):
    source = f"x, m = np.ones(9), np.eye(9)\nfor i in range(9):\n x = x / 2 + np.sum({product}) % 1"
    compiled(source)
    monkeypatch.setattr(layouts, "_dot_rounds_by_address", lambda dtype: True)
    assert any("by its address" in refusal.detail for refusal in run_both(source).refusals)


@pytest.mark.parametrize("product", ["a[:5] @ a[:i].T", "a[:i] @ a[:5].T", "a[:i] @ a[: 8 - i].T"])
def test_parts_of_a_matrix_that_only_start_together_are_no_gram_product(product):
    source = f"""
    a, out = np.random.default_rng(0).normal(size=(20, 20)), np.zeros(8)
    for i in range(8):
        out[i] = ({product}).sum()
    """
    assert run_both(source).launches
