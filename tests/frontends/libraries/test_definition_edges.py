"""Definitions on values that their samples never have: NaNs, infinities, zeros and extremes.

Both run in plain Python. Wherever a definition returns, it must have its target's result, and it
must not be silent where its target warns.
"""

import os

import numpy as np
import pytest
from scipy import special, stats

from xla_launch.frontends.numpy.rules.definitions import comparison, table
from xla_launch.frontends.numpy.rules.definitions.samples import Draw, Sampler

ROUNDS = int(os.environ.get("XLA_LAUNCH_TEST_ROUNDS", "15"))
EDGES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.0, 0.5, 5e-324, 1e-200, 1e200, 1.7e308]
EDGES += [-1.7e308, -800.0, 800.0, 1e-17]

# A letter stands for a number (x), a vector (v), a sorted one (s) or a matrix (m, and square: q).
FUNCTIONS = {
    special.logsumexp: ["v", "m 0", "m -1"],
    special.softmax: ["v", "m 1"],
    special.log_softmax: ["v", "m 0"],
    np.cov: ["m", "v v"],
    np.corrcoef: ["m", "v v"],
    np.average: ["v None v"],
    np.median: ["v", "m 0", "m"],
    np.quantile: ["v x", "m x 1", "v [0.0,0.3,0.5,1.0]"],
    np.percentile: ["v x", "v 100"],
    np.isin: ["v v", "m v"],
    np.linspace: ["x x 5", "x x 4 False"],
    np.polyval: ["v v", "v x"],
    np.trapezoid: ["v v", "m None x"],
    np.gradient: ["v x", "v s", "m"],
    np.interp: ["v s v", "x s v x x"],
    np.real_if_close: ["v"],
    np.asarray_chkfinite: ["v"],
    np.trim_zeros: ["v", "v 'f'"],
}
METHODS = {
    (stats.multivariate_normal, name): ["q v q", "v x x", "v v v"] for name in ("pdf", "logpdf")
}
for each in ("norm", "uniform", "expon", "cauchy", "laplace", "logistic", "gamma", "beta", "t"):
    shapes = "x " * getattr(stats, each).numargs
    for name in ("pdf", "logpdf", "cdf", "sf", "ppf"):
        METHODS[getattr(stats, each), name] = [
            f"v {shapes}",
            f"x {shapes} x v",
            f"0.3 {shapes} x x",
        ]
for each in (stats.lognorm, stats.chi2, stats.poisson, stats.binom, stats.bernoulli):
    for name in (
        ("pmf", "logpmf", "cdf") if hasattr(each, "pmf") else ("pdf", "logpdf", "cdf", "sf", "ppf")
    ):
        METHODS[each, name] = [f"v {'x ' * each.numargs}", f"x {'v ' * each.numargs} x"]
        METHODS[each, name].append(f"0.25 {'x ' * each.numargs}")


def argument(code, rng, dtypes):
    if code not in "xvsmq":
        return eval(code)
    shape = {"x": (), "m": (3, 4), "q": (4, 4)}.get(code, (4,))
    dtype = dtypes.choice([*[np.float64] * 5, np.float32, np.int64, np.uint8])
    x = rng.choice([rng.random(shape), 4 * rng.normal(size=shape), rng.integers(0, 4, shape)])
    if np.dtype(dtype).kind == "f":
        x = np.where(rng.random(shape) < rng.choice([0, 0.2, 0.8]), rng.choice(EDGES, shape), x)
    with np.errstate(all="ignore"):
        x = np.asarray(x + 9 * np.eye(4) if code == "q" else x).astype(dtype)
    return np.sort(x) if code == "s" else x if shape else x[()]


def differences(entry, codes):
    """How the definition differs on edge values, for the types on which it agrees on samples."""
    for seed in range(ROUNDS):

        def made(position, code, seed=seed):
            def make(draw):
                rng = np.random.default_rng([seed, position, draw.seed])
                return argument(
                    code, rng, np.random.default_rng([seed // 2, position * (seed % 2)])
                )

            return Sampler(None, make)

        samplers = [made(*x) for x in enumerate(codes.split())]
        found = comparison.outcome_of(entry.definitions[0], samplers, (), Draw(0))
        if not found.error:
            expected = comparison.outcome_of(entry.target, samplers, (), Draw(0))
            why = comparison.how_outcomes_differ(expected, found)
            yield why and (entry.name, why, [x.make(Draw(0)) for x in samplers])


@pytest.mark.parametrize("cases", [FUNCTIONS, METHODS], ids=["functions", "methods"])
def test_definitions_agree_on_edge_values(cases):
    problems = []
    for target, calls in cases.items():
        entry = table.of_method(*target) if type(target) is tuple else table.of_function(target)
        found = [x for codes in calls for x in differences(entry, codes)]
        assert found, f"{entry.name} covered no case"
        problems += [*filter(None, found)][:3]
    assert not problems, "\n".join(map(str, problems))
