"""What differs between versions of Python or NumPy follows the installed one."""

import pytest

from tests.frontends.differential import compiled, run_both

# Text shows the sign of a zero, which decides the side of a branch cut.
SIGNED_ZEROS = """
    parts = [(a, b) for a in (0.0, -0.0, 1.5, -3.0) for b in (0.0, -0.0, 0.75, -2.0)]
    Z, X = np.array([complex(*x) for x in parts]), np.array([-0.0, 0.0, -1.0, 2.0])
    def f(Z, X, K):
        z, x, n = complex(Z[K[0]]), float(X[K[1]]), int(X[K[1]])
        return {}
    K = [np.array([i, j]) for i in range({}, 16) for j in range({}, 4)]
    text = [repr(f(Z, X, k)) for k in K]
"""


@pytest.mark.parametrize(
    ("results", "first_z", "first_x"),
    [
        ("z + x, x + z, z - x, x - z, z * x, x * z, n * z, z - n, z * X[K[1]], sum([z, x])", 0, 0),
        ("x / z, n / z, z * 0 + 1", 6, 0),
        ("z / x, z / n, z * 0 + 1", 0, 2),
        ("z**1, z**2, z**3, z**4, z**5", 0, 3),
        ("[Z[K[0]] ** p for p in (1, 2, 3, 4, 5)], (Z * 1) ** 3, Z**4, Z**1, Z**2.0", 0, 3),
    ],
    ids=["ring", "by complex", "by real", "Python's power", "NumPy's power"],
)
def test_complex_arithmetic_has_the_same_zeros(results, first_z, first_x):
    report = run_both(SIGNED_ZEROS.format(results, first_z, first_x))
    assert report.launches >= len(report.variables["K"]) * 0.7


@pytest.mark.parametrize(
    "call",
    [
        "sum([x, 1.0, -x])",
        "sum([x, 1.0], 1.0)",
        "sum([x, 1, 1])",
        "sum([x * 1j, 1j, -x * 1j])",
        "sum([x + 0j, A[1], A[1]])",
    ],
)
def test_sum_is_compensated_where_python_does_that(call):
    source = (
        f"def f(A):\n    x = float(A[0] * 2 / 2)\n    return {call}\nr = f(np.array([1e16, 1]))"
    )
    compiled(source, min_cluster_size=1)


def test_sum_of_two_floats_or_of_numpy_scalars_is_compiled():
    compiled("""
        def f(A):
            return sum([float(A[0]), 1.0]), sum([A[0], A[1], A[1]], 0.0), sum([1, 2, int(A[1])])
        r = f(np.array([1e16, 1]))
    """)


@pytest.mark.parametrize("dtype", ["np.float32", "np.uint8", "float"])
@pytest.mark.parametrize(
    "exponent", ["2.0", "np.float64(2)", "np.float64(0.5)", "np.int64(2)", "np.array(1.0)"]
)
def test_a_power_has_numpys_dtype(dtype, exponent):
    source = f"""
        def f(x, p):
            return (x + x - x) ** p + x - x
        r = f(np.array([100, 25], {dtype}), {exponent})
    """
    report = run_both(source)
    assert report.launches or (dtype != "float" and "NumPy" in report.refusals[0].detail)


def test_main_has_pythons_annotations(sandbox):
    source = """
        import sys, typing
        print("__annotations__" in globals())
        steps: int = 3
        for i in range(3):
            rate: float = i * 0.5
        print(typing.get_type_hints(sys.modules["__main__"]), sorted(globals()))
    """
    sandbox.write("script.py", source)
    sandbox.same_as_python("script.py")
    sandbox.same_as_python("script.py", flags=("--compile", "always"))
