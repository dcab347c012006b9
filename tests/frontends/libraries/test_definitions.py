"""Definitions in plain NumPy: each is traced in place of a call, and has its target's very bits."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats  # noqa: F401

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.rules.calling import library_calls
from xla_launch.frontends.numpy.rules.definitions import samples, table

INPUTS = """
from scipy import special, stats
rng = np.random.default_rng(3)
v, w, p = rng.normal(size=9), rng.uniform(0.5, 3, 9), rng.uniform(0.1, 0.9, 9)
A, B = rng.normal(size=(4, 6)), rng.normal(size=(3, 4, 5))
F, T = np.asfortranarray(A), A.astype(np.float32)
k, grid = rng.integers(-1, 6, 9), np.cumsum(w)
X, S = rng.normal(size=(7, 3)), np.cov(rng.normal(size=(3, 9)))
holes = np.array([[0.5, -np.inf, 1.0], [-np.inf] * 3, [2.0, 2.0, -1.0]])
"""


@pytest.fixture
def called_out(monkeypatch):
    """The names of the functions that are called through Python."""
    names, emit = set(), library_calls._emit

    def record(t, name, *rest):
        names.add(name.rpartition(".")[2])
        return emit(t, name, *rest)

    monkeypatch.setattr(library_calls, "_emit", record)
    return names


def in_loop(calls, setup=""):
    """A loop with these calls, in which `x` is a float that changes."""
    lines = "".join(f"    r{i} = {call}\n" for i, call in enumerate(calls))
    return f"{INPUTS}{setup}\nfor i in range(3):\n    x = 0.3 + i / 7\n{lines}"


CALLS = {
    "special": [
        "special.logsumexp(v * x)",
        "special.logsumexp(F, axis=0)",
        "special.logsumexp(B, (0, -1), keepdims=True)",
        "special.logsumexp(T, axis=1)",
        "special.logsumexp([x, 1, x])",
        "special.logsumexp(k)",
        "special.logsumexp(v[v > 0])",
        "special.softmax(F * x, axis=1)",
        "special.softmax(T)",
        "special.log_softmax(A, axis=-1)",
    ],
    "covariances": [
        "np.cov(A * x)",
        "np.cov(F, rowvar=False, ddof=0)",
        "np.cov(X.T, bias=True)",
        "np.cov(v, k)",
        "np.cov(v)",
        "np.corrcoef(v * x, w)",
        "np.corrcoef(T)",
        "np.corrcoef(X, rowvar=False)",
        "np.average(A, 0, A * A, returned=True)",
        "np.average(v[v > 0], weights=w[v > 0])",
        "np.average(A, axis=1, keepdims=True)",
    ],
    "order": [
        "np.median(v * x)",
        "np.median(T, axis=1)",
        "np.median(B, axis=-2)",
        "np.median(F)",
        "np.median(k)",
        "np.median(np.tile(v, 40))",
        "np.median(v[v > -x])",
        "np.median(w[: i + 1])",
        "np.percentile(k, [10, 75])",
        "np.percentile(v[v > -x], 30)",
        "np.percentile(v, 100 * x)",
        "np.percentile(v, [0, 2.5, 50, 100])",
        "np.quantile(A, [0.1, x], axis=1)",
        "np.quantile(A, 0.75, axis=0)",
        "np.isin(k, [1, 2, i])",
        "np.isin(np.floor(F), k, invert=True)",
        "np.isin(i, k)",
    ],
    "calculus": [
        "np.linspace(0, x, 12)",
        "np.linspace(x, x, 4)",
        "np.linspace(np.float32(x), 3, 7, endpoint=False)",
        "np.linspace(i, -v[0], retstep=True)",
        "np.polyval([1, x, -2], v)",
        "np.polyval(w, x)",
        "np.polyval(B[0].ravel(), T)",
        "np.trapezoid(v, grid)",
        "np.trapezoid(T, dx=x, axis=0)",
        "np.trapezoid(A, grid[:4], axis=0)",
        "np.interp(v * 9, grid, w)",
        "np.interp(x, p[:1] + [0, 1][0] * p[:1].sum() + np.arange(9), k, left=-1, right=x)",
        "np.interp(F, [-1, 0, 0, 1], [3, 1, 2, x])",
        "np.interp(grid, grid, v)",
    ],
    "gradient": [
        "np.gradient(v, x)",
        "np.gradient(k)",
        "np.gradient(F, x, 2)",
        "np.gradient(T, 0.3, axis=1, edge_order=2)",
        "np.gradient(v, grid)",
        "np.gradient(A, np.arange(4) * 3, axis=0)",
    ],
    "joining": [
        "np.r_[x, v, 0]",
        "np.r_[T[0], x]",
        "np.r_[0:4, i, [1, 2]]",
        "np.r_[0:x:5j]",
        "np.r_[A, F]",
        "np.c_[v, k, w]",
        "np.c_[np.ones(4), F]",
        "np.c_[x, 1]",
        "np.mgrid[0:3, 0:1:4j]",
        "np.mgrid[0:x:3j, -x:1:4j]",
        "np.mgrid[i:x:5j]",
        "np.ogrid[0:x:3j, -x:1:4j]",
        "np.asarray_chkfinite(v)",
        "np.real_if_close(v + 0j)",
        "np.real_if_close(A)",
        "np.trim_zeros(np.r_[0, 0, w, 0])",
        "np.diag(A, 1)",
    ],
}


@pytest.mark.slow
@pytest.mark.parametrize("topic", CALLS)
def test_a_definition_is_traced_in_place_of_a_call(topic, called_out):
    compiled(in_loop(CALLS[topic]))
    assert not called_out


DISTRIBUTIONS = {
    "norm": "", "uniform": "", "expon": "", "cauchy": "", "laplace": "", "logistic": "",
    "gamma": "w, ", "beta": "2, x, ", "lognorm": "x, ", "t": "4, ", "chi2": "w, ",
}  # fmt: skip
# These have three operands, which is one more than a native call takes.
WIDE_UFUNCS = {
    "_beta_pdf",
    "_beta_ppf",
    "_cauchy_ppf",
    "betainc",
    "betaincc",
    "_binom_pmf",
    "_binom_cdf",
}


@pytest.mark.slow
@pytest.mark.parametrize("method", ["pdf", "logpdf", "cdf", "sf", "ppf"])
def test_continuous_distributions(method, called_out):
    points = "p / 9" if method in ("logpdf", "ppf") else "v"
    calls = [f"stats.{name}.{method}({points}, {x}-0.1, x)" for name, x in DISTRIBUTIONS.items()]
    compiled(in_loop(calls))
    assert called_out <= WIDE_UFUNCS


def test_discrete_distributions(called_out):
    shapes = {"poisson": "w", "binom": "4, p", "bernoulli": "x"}
    calls = [f"stats.{name}.{how}(k, {x})" for name, x in shapes.items() for how in ("pmf", "cdf")]
    calls += [f"stats.{name}.logpmf(k % 2, {x})" for name, x in shapes.items()]
    compiled(in_loop([*calls, "stats.poisson.pmf(v * 0 + x * 2, mu=3, loc=i)"]))
    assert called_out <= WIDE_UFUNCS


def test_the_ways_to_call_a_distribution(called_out):
    setup = """
prior, counts, density = stats.gamma(2.5, scale=3), stats.poisson(2), stats.norm.pdf
pair = stats.multivariate_normal(X[0], S)
"""
    calls = [
        "stats.norm.pdf(x)",
        "stats.norm.logpdf(F, scale=x, loc=A[0])",
        "stats.norm.cdf(T, np.float32(1), np.float32(x))",
        "stats.norm.pdf(i, 0, [1, 2])",
        "stats.norm.logpdf(v[v > 0], x).sum()",
        "stats.gamma.logpdf(x, a=2)",
        "density(v, x)",
        "prior.logpdf(w)",
        "counts.pmf(i)",
        "stats.norm(x, scale=w).pdf(v)",
        "stats.binom(5, x).logpmf(2)",
        "pair.pdf(X)",
        "pair.logpdf(X[i])",
        "stats.multivariate_normal.pdf(X, X[i], S + x * np.eye(3))",
        "stats.multivariate_normal.logpdf(X[0], cov=S)",
        "stats.multivariate_normal.logpdf(B[..., :3], [0, 0, x], w[:3])",
        "stats.multivariate_normal.pdf(v, x, 2)",
        "stats.multivariate_normal(X[i], S).pdf(X)",
    ]
    compiled(in_loop(calls, setup))
    assert called_out == {"small_eigh"}


MAPPED = """
def ramp(x, y=1):
    return x * y if x > 0 else 0.0

def steps(x):
    count = 0
    while x > 1:
        x, count = x / 2, count + 1
    return count

smooth, whole = np.vectorize(ramp), np.vectorize(ramp, otypes=[int])
"""


def test_the_scripts_own_function_is_traced_in_line(called_out):
    calls = [
        "smooth(v)",
        "smooth(A, x)",
        "smooth(w[:, None], k)",
        "smooth(x)",
        "whole(w, 3)",
        "np.vectorize(steps)(w * 9)",
        "np.vectorize(lambda a: math.sin(a) + x, otypes=[np.float32])(k)",
        "np.apply_along_axis(lambda row: row.max() * x, 0, A)",
        "np.apply_along_axis(np.cumsum, 1, B)",
        "np.apply_along_axis(np.outer, -1, F, w)",
        "np.apply_along_axis(special.softmax, 1, X)",
        "np.apply_over_axes(np.sum, B, [0, -1])",
        "np.fromfunction(lambda i, j, c: i * x - j * c, (3, 4), c=2)",
        "np.piecewise(v, [v < 0, v > x], [-1, np.sqrt, lambda y: y * x])",
        "np.piecewise(F, [F > 9], [lambda y, c: y + c], 2)",
    ]
    compiled(in_loop(calls, MAPPED))
    assert not called_out


def test_a_vectorized_function_gets_the_types_and_gives_the_warnings_of_numpy():
    report = run_both(f"""{INPUTS}
kind = np.vectorize(lambda a, b: isinstance(a, np.floating) + 2 * isinstance(b, np.floating))
hidden = np.vectorize(lambda a, b: 1 / (a * b))
for i in range(40):
    kinds = kind(v, v[i % 9])
    v = v + hidden(w, 1e308 if i == 30 else 9.0)
""")
    assert report.launches and not report.refusals


def test_large_arrays_are_sampled_smaller(called_out, monkeypatch):
    sizes, numbers = [], samples.Draw.numbers
    monkeypatch.setattr(
        samples.Draw, "numbers", lambda *a: sizes.append(np.prod(a[2])) or numbers(*a)
    )
    setup = f"{MAPPED}big = np.asfortranarray(rng.normal(size=(700, 500)))"
    calls = ["np.gradient(big, x)", "np.cov(big[:, :3].T)", "special.softmax(big, 0)"]
    compiled(in_loop([*calls, "smooth(big[:, 0])", "np.linspace(0, x, 10**6).sum()"], setup))
    assert not called_out and max(sizes) <= samples.MAX_ELEMENTS


@pytest.mark.slow
@pytest.mark.parametrize("errors", ["warn", "ignore"])
def test_edge_values_give_the_results_and_the_warnings_of_the_real_function(errors):
    report = run_both(f"""{INPUTS}
np.seterr(all="{errors}", under="ignore")
edges, seen = np.array([1.0] * 8 + [0, -1, np.nan, np.inf, -np.inf, 1e308, -0.0, 1e-320]), []
for e in edges:
    u = np.r_[v, e]
    seen.append((special.logsumexp(holes * np.abs(v[0]), 1), special.logsumexp(u), np.median(u)))
    seen.append((stats.gamma.logpdf(u, 2, scale=e), stats.poisson.pmf(k, e), np.linspace(0, e, 3)))
    seen.append((np.corrcoef(u, u * e), np.interp(u, grid, w), special.softmax(u)))
""")
    assert report.launches and not report.refusals


@pytest.mark.parametrize(
    "call",
    [
        "stats.multivariate_normal.pdf(X, X[0], S * (5 - i))",
        "stats.multivariate_normal(X[0], S * (5 - i))",
        "np.percentile(v, 20 * i)",
        "np.asarray_chkfinite(holes[i // 5 - 1])",
    ],
)
def test_an_error_is_raised_by_the_real_function(call):
    assert run_both(f"{INPUTS}for i in range(8):\n    v += 1\n    r = {call}").launches


def test_what_no_definition_covers_is_called(called_out):
    calls = ["special.logsumexp(v, b=w)", "np.cov(A + 1j)", "np.median(k.astype(np.int8))"]
    compiled(in_loop([*calls, "np.linspace(v, x, 4)", "stats.norm(x, 2).isf(p)"]))
    assert called_out == {"logsumexp", "cov", "median", "linspace", "isf"}


def test_a_definition_that_differs_gives_way_to_the_next_or_to_the_call(called_out, monkeypatch):
    entry = table.of_function(special.logsumexp)
    program = in_loop(["special.logsumexp(A * x, axis=0)"])
    monkeypatch.setattr(entry, "definitions", entry.definitions[::-1])
    compiled(program)
    assert not called_out
    (wrong,) = {key[0] for key, x in entry.verdicts.items() if x.difference}
    monkeypatch.setattr(entry, "definitions", [wrong])
    compiled(program)
    assert called_out == {"logsumexp"}


def test_a_refusal_names_the_scripts_line():
    report = run_both("""
def parse(x):
    return float(open("/dev/null").close() or x)
v = np.ones(4)
for i in range(3):
    v = np.vectorize(parse)(v)
for i in range(3):
    v = np.vectorize(abs)(v.reshape(2, 2).T)
""")
    assert {(x.file, x.line) for x in report.refusals} >= {("program.py", 5), ("program.py", 10)}
    assert all(x.file == "program.py" and "definition" not in x.detail for x in report.refusals)


def test_a_frozen_distribution_is_kept_and_followed():
    report = run_both(f"""{INPUTS}
prior, covs = stats.norm(1, scale=2), [S.copy(), S * 2]
for i in range(12):
    d = stats.norm(v, scale=i + 1)
    y = d.pdf(w) + prior.cdf(w)
    for j in range(2):
        z = stats.multivariate_normal(X[j], covs[j]).logpdf(X)
        X[j] += z[0] / 99
        covs[j] += np.eye(3)
    if i == 5:
        prior.kwds.update(scale=3)
    if i == 8:
        setattr(prior, "cdf", np.sin)
d, prior = (d.args[0] is v, d.kwds), None
""")
    assert ("loop", 14) in report.regions


def test_a_function_may_take_and_pass_on_keywords():
    compiled("""
def scaled(x, /, by=1, **options):
    return np.sum(x, **options) * by + options["axis"]
def both(x, **options):
    return scaled(x, **options), options
A = np.ones((3, 4))
for i in range(5):
    y, kept = both(A, by=i, axis=1, keepdims=True)
    A += y
""")


@pytest.mark.slow
def test_the_default_policy_launches_a_definition_without_importing_scipy(tmp_path):
    script = tmp_path / "script.py"
    script.write_text("""
import sys, numpy as np, xla_launch
def relax():
    v = np.linspace(1, 2, 9)
    for i in range(2000):
        v = v + np.gradient(v) / (9 + np.median(v) * i)
    return v.tobytes()
with xla_launch.outside_compilation():
    expected = relax()
for attempt in range(500):
    assert relax() == expected
    if xla_launch.stats().launches:
        break
print(xla_launch.stats().launches > 0, "scipy.stats" in sys.modules)
""")
    command = [sys.executable, "-m", "xla_launch", "run", str(script)]
    assert subprocess.check_output(command, text=True).split() == ["True", "False"]


def test_the_table_lists_what_has_a_definition():
    names = table.defined_names()
    assert {"numpy.cov", "scipy.special.softmax", "scipy.stats.norm.pdf"} <= set(names)


@pytest.mark.slow
def test_a_function_that_the_script_replaces_is_called():
    report = run_both(f"""{INPUTS}
from unittest.mock import patch
prior = stats.poisson(2)
def total():
    t = 0.0
    for i in range(9):
        t += stats.norm.pdf(v * i).sum() + prior.logpmf(i)
    return t
found = [total()]
for owner, name in [
    (stats.norm, "pdf"), (stats.norm, "_pdf"), (type(stats.norm), "_pdf"), (special, "gammaln"),
    (prior.dist, "_logpmf"), (np, "exp"),
]:
    with patch.object(owner, name, lambda *given: given[-1] * 1.0):
        found.append(total())
del owner, prior
""")
    assert report.launches and len(set(report.variables["found"])) > 3
