"""Pure functions that have no rule are called from inside the compiled loop."""

import textwrap

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.dispatch.transaction.callees import Callees
from xla_launch.frontends.numpy.rules.calling.invocation import Invocation
from xla_launch.metrics.events import Reason

SETUP = """
import cmath
np.square(np.complex128(1))  # The first one in a process is rounded differently.
from scipy import fft, interpolate, linalg, ndimage, signal, sparse, special, stats
from scipy.linalg import blas, lapack
from scipy.sparse import linalg as solvers
from scipy.spatial import distance
rng = np.random.default_rng(0)
data = rng.uniform(0.1, 0.9, (8, 12))
grid = np.linspace(0, 1, 12)
root = rng.normal(size=(4, 4))
S = root @ root.T + 4 * np.eye(4)
"""


def program(body, before=""):
    """A loop in which `x` is a vector, `M` a positive definite matrix and `s` a float."""
    head = (
        "for i in range(8):\n    x = data[i] * 1.0\n    M = S * (1 + x[0])\n    s = float(x[1])\n"
    )
    body = textwrap.indent(textwrap.dedent(body), "    ")
    return f"{SETUP}{textwrap.dedent(before)}\n{head}{body}\n"


def keeping(expression, before=""):
    """A program that keeps each iteration's value, or else the last one."""
    return program(f"y = {expression}", before)


def stays_in_python(source, detail):
    report = run_both(source)
    assert any(detail in refusal.detail for refusal in report.refusals), report.refusals
    return report


CALLS = [
    "np.median(x), np.percentile(x, [10, 50 * s]), np.nanmean(M, axis=0), np.interp(s, grid, x)",
    "np.unique(np.round(x, 1)), np.unique(x > 0.5, return_counts=True), np.setdiff1d(x, x[:i])",
    "np.linalg.eigh(M), np.linalg.slogdet(M).logabsdet, np.linalg.lstsq(M, x[:4])[0]",
    "np.median(x[x > 0.2]), np.median(x[: i + 2]), np.sort(x[::-1][: i + 1])",
    "np.tensordot(M, M.T, 1), np.linalg.multi_dot([data.T, data]), np.kron(M.T, M[::2])",
    "np.sum(M, where=M > 0), np.std(x, ddof=1, dtype=np.float32), np.argpartition(x, i)",
    "x.nonzero(), x.argpartition(3), x[:3].tolist(), s.is_integer(), round(s, 2), sorted(x[:3])",
    "linalg.expm(M), linalg.cho_solve(linalg.cho_factor(M), x[:4]), linalg.lu(M)",
    "linalg.lu_solve(linalg.lu_factor(M), x[:4]), linalg.solve_triangular(M, x[:4], lower=True)",
    "lapack.dpotrf(M), lapack.dgesv(M, x[:4]), blas.dgemm(s, M, M), blas.dnrm2(x)",
    "ndimage.gaussian_filter(M, s), ndimage.label(x > 0.5), ndimage.laplace(M, output=np.float32)",
    "signal.lfilter([1, s], [1, -0.5], x), signal.convolve2d(M, M, 'same'), fft.dct(x, 3)",
    "stats.skew(x), stats.rankdata(x), stats.gamma.cdf(x, 2 + s), stats.poisson.pmf(i, mu=s)",
    "stats.ttest_ind(x, grid).pvalue, stats.linregress(grid, x).slope, distance.cdist(M, M)",
    "special.gammaln(x), special.jv(i, x), special.hyp2f1(s, 1, 2, x), special.expit(M.T)",
    "special.erf(x[x > 0.5]), special.xlogy(x[:i], 2), special.airy(s), special.betainc(2, 3, s)",
    "np.float_power(x, 2), np.gcd(i, 6), np.modf(x), np.nextafter(x.astype(np.float32), 1)",
    "np.add.reduce(M), np.maximum.accumulate(x), np.logaddexp.reduce(x), np.hypot.outer(M, x)",
    "math.erf(s), math.erfc(s), math.gamma(s), math.lgamma(s), math.log(s, 3), math.fsum(x)",
    "math.comb(9, i), math.factorial(i), math.gcd(i, 6), math.isqrt(i), cmath.exp(1j * s)",
]


@pytest.mark.parametrize("expression", CALLS)
def test_functions_are_called_out(expression):
    compiled(keeping(expression))


def test_calls_work_under_fast_numerics():
    compiled(keeping("np.median(x), special.gammaln(x), math.lgamma(s)"), numerics="fast")


OBJECTS = {
    "A @ x, x @ A, A.T @ x, A.dot(x), (A * s).toarray(), A[i, i], A.shape": (
        "A = sparse.csr_array(np.eye(12) * 3 + np.eye(12, k=1))"
    ),
    "solvers.spsolve(A + s * A.T, x), lu.solve(x), solve(x), solvers.cg(A @ A.T, x)": """
        A = sparse.csc_matrix(np.eye(12) * 3 + np.eye(12, k=1))
        lu = solvers.splu(A)
        solve = solvers.factorized(A)
    """,
    "spline(x), spline(s, 1), line(x), table((s, 0.5)), p(x)": """
        spline = interpolate.CubicSpline(grid, grid**3)
        line = interpolate.interp1d(grid, grid**2)
        table = interpolate.RegularGridInterpolator((grid[::11], grid[::11]), S[:2, :2])
        p = np.poly1d([1.0, 2.0, 3.0])
    """,
    "prior.logpdf(x), prior.ppf(s), kde(x)": """
        prior = stats.gumbel_r(2, 3)
        kde = stats.gaussian_kde(grid)
    """,
    "interpolate.CubicSpline(grid, x)(s), stats.gumbel_r(s, 2).cdf(x)": "",
}


@pytest.mark.parametrize("expression", OBJECTS)
def test_the_libraries_objects_are_used_in_the_loop(expression):
    before = textwrap.dedent(OBJECTS[expression])
    names = [line.split(" = ")[0] for line in before.strip().splitlines()]
    compiled(keeping(expression, before) + "".join(f"del {name}\n" for name in names))


def test_an_object_made_in_the_loop_is_there_after_it():
    compiled(
        program("""
            fit = stats.linregress(grid, x)
            f = interpolate.interp1d(grid, x * fit.slope + fit.intercept)
            t, p = stats.ttest_1samp(x, 0.5)
        """)
        + "after = f(0.25), fit.intercept_stderr\ndel f\n"
    )


def test_functions_that_work_in_place():
    compiled(
        program("""
            np.put(x, [0, i], [s, 2.0])
            np.putmask(M, M > 1, -M)
            data[i, ::2].partition(2)
            np.maximum.at(data[i], [0, 0, i], 0.5)
            special.erf(x, out=x)
            kept = x[x > 0.2]
            kept.partition(1)
            middle = np.median([np.nanmax(x[:j + 1]) for j in range(i + 1)])
        """)
    )


@pytest.mark.parametrize(
    "statement",
    [
        "np.linalg.cholesky(M * (4 - i))",
        "linalg.cho_factor(M * (4 - i))",
        "np.median(x[: 5 - i])",
        "np.percentile(x, 20 * i)",
        "np.nanmean(x * (1 if i != 5 else np.nan))",
        "np.float_power(x - 0.02 * i, 0.5)",
        "special.kn(1 + (i == 5) / 2, s)",
        "math.factorial(4 - i)",
        "math.factorial(4 * i)",
        "math.gamma(4.0 - i)",
        "linalg.solve(np.diag([1, 1, 1, 10.0 ** (-4 * i)]), x[:4])",
    ],
)
def test_an_error_or_a_warning_is_pythons_own(statement):
    assert run_both(program(f"data[i, 0] = i\ny = {statement}\ndata[i, 1] = i")).launches


def test_a_call_is_not_made_on_a_path_that_is_not_taken():
    compiled(
        program("""
            if i < 4:
                y = linalg.cho_factor(M * (4 - i))[0]
                z = np.float_power(x * (3 - i), 0.5), math.lgamma(4 - i)
        """)
    )


def test_an_ignored_error_does_not_stop_the_loop():
    compiled(program("with np.errstate(all='ignore'):\n    y = np.float_power(x - 0.5, 0.5)"))


def test_a_result_that_outgrows_its_capacity_gets_a_larger_one():
    source = program("total += np.repeat(x, 1 + i * i).sum()", before="total = 0.0")
    report = run_both(source.replace("range(8)", "list(range(8)) * 5"))
    assert report.compilations > 1
    assert sum(report.fallbacks.values()) < 6


def test_a_result_of_another_type_is_traced_again():
    report = run_both(keeping("np.roots([1, s, 9])[0] * 2, np.emath.sqrt(x - 1)"))
    assert report.launches
    assert report.fallbacks.get(Reason.RUNTIME_CHECK, 0) <= 2


@pytest.mark.parametrize(
    ("statement", "detail"),
    [
        ("y = np.median(x, overwrite_input=True)", "overwrite_input"),
        ("y = np.median(x, None, None, True)", "overwrite_input"),
        ("y = linalg.inv(M.T, overwrite_a=True)", "overwrite_a"),
        ("ndimage.laplace(M, S)", "output"),
        ("y = blas.daxpy(grid, x)", "changes an argument"),
        ("y = np.nan_to_num(x > 0.5, copy=False)", "view of an argument"),
        ("y = distance.pdist(M, lambda a, b: a @ b)", "is passed to a library"),
        ("y = np.linalg.eigvalsh(np.eye(513) * s)", "nothing to gain"),
        ("y = np.square(x[0] + 1j)", "rounds differently"),
        ("y = stats.gamma.rvs(2, random_state=1)", "rvs"),
    ],
)
def test_what_is_not_pure_is_left_to_python(statement, detail):
    stays_in_python(program(statement), detail)


def test_an_object_whose_arrays_the_loop_changes_is_left_to_python():
    before = "A = sparse.csr_array(np.eye(12))\nentries = A.data"
    stays_in_python(program("entries *= 2\ny = A @ data.T", before), "the loop changes")
    stays_in_python(program("A.data = x\ny = A @ data.T", before), "the loop changes")


def test_a_sparse_matrix_times_a_vector_needs_no_python(monkeypatch):
    monkeypatch.delattr(Callees, "launch")
    before = "A = sparse.csr_matrix(np.triu(np.tile(data, (2, 1)))[:, ::-1])\nentries = A.data"
    compiled(program("entries *= s\ny = A @ x, A @ data[i, ::-1]", before))


def test_a_call_whose_arguments_do_not_change_is_made_once_in_a_launch(monkeypatch):
    calls, run = [], Invocation.run
    monkeypatch.setattr(Invocation, "run", lambda *args: calls.append(1) or run(*args))
    source = program("y = stats.gumbel_r.ppf([0.5, 0.9])\ny += s")
    report = compiled(source.replace("range(8)", "[*range(8)] * 9"))
    assert report.launches < len(calls) < 9


def test_an_object_that_holds_the_scripts_code_is_left_to_python():
    before = """
        calls = []
        class Ramp(stats.rv_continuous):
            def _pdf(self, x):
                calls.append(1)
                return 2 * x
        frozen = Ramp(a=0, b=1)()
    """
    stays_in_python(keeping("frozen.pdf(x)", before) + "del frozen, Ramp", "code of the script's")


def test_special_functions_that_are_set_to_raise_do():
    source = program("y = special.gammaln(4.0 - i)")
    body = textwrap.indent(source[source.index("for i in") :], "    ")
    stays_in_python(f"{SETUP}with special.errstate(all='raise'):\n{body}", "report errors")


DECLARED = """
import fractions, xla_launch
scale = np.ones(3)
@xla_launch.pure
def simplest(x, limit):
    if x < 0:
        raise ValueError("negative")
    return float(fractions.Fraction(x).limit_denominator(limit)) * scale
"""


def test_a_function_that_the_user_declares_pure_is_called_out():
    report = run_both(keeping("simplest(s, 10 + i)", DECLARED))
    assert ("loop", 20) in {(kind, line // 10 * 10) for kind, line in report.regions}
    assert Reason.RUNTIME_CHECK not in report.fallbacks


def test_a_declared_function_raises_its_own_error():
    assert run_both(keeping("simplest(4.5 - i, 10)", DECLARED)).launches


@pytest.mark.parametrize("change", ["scale = scale * 2", "scale *= 2"])
def test_a_declared_function_may_not_read_what_the_loop_changes(change):
    stays_in_python(program(f"{change}\ny = simplest(s, 10)", DECLARED), "the loop changes")
