"""The kernel that makes one draw with NumPy's own code, from given words."""

import numpy as np
import pytest

from xla_launch.native import _calls
from xla_launch.native.callees import StridedLoop
from xla_launch.native.draws import DISTRIBUTIONS
from xla_launch.native.plans import FIXED, RESULT, CallPlan, StridedView


def draw(method, words, *parameters, runs=True, operands=8):
    """The number, and how many words it took."""
    given = np.array([runs, 0, 0, 0, 0, *parameters, 0, 0, 0][:operands], float)
    views = [StridedView(i, 0, (0, x.itemsize)) for i, x in enumerate((words, given))]
    plan = CallPlan(
        StridedLoop.parse(f"draw.{method} {words.dtype.char}dd"),
        (1, len(words), operands, 5),
        (FIXED,) * 4,
        (*views, StridedView(RESULT, 0, (0, 8))),
    )
    return plan.run([words, given], np.empty(5))[:2].tolist()


@pytest.mark.parametrize("api", [np.random.Generator, np.random.RandomState])
@pytest.mark.parametrize("bits", [np.random.PCG64, np.random.MT19937])
def test_it_draws_what_the_method_does(api, bits):
    words = bits(3).random_raw(200).astype("u8" if bits is np.random.PCG64 else "u4")
    cases = [("binomial", 700, 0.3), ("gamma", 1e-200, 2.0), ("hypergeometric", 300, 200, 90)]
    for name, distribution in DISTRIBUTIONS.items():
        listed = enumerate(distribution.parameters)
        cases.append((name, *(9 if x.is_integer else 0.3 + k / 4 for k, x in listed)))
    for name, *parameters in cases:
        source = bits(3)
        number, used = draw(f"{api.__name__}.{name}", words, *parameters)
        assert number == getattr(api(source), name)(*parameters)
        assert source.random_raw() == words[int(used)]


def test_what_it_cannot_draw_is_nan_and_takes_no_words():
    words = np.random.PCG64(3).random_raw(100)
    for outcome in [
        draw("Generator.poisson", words, -1.0),
        draw("Generator.poisson", words[:2].copy(), 9.0),
        draw("RandomState.gamma", words[:3].astype("u4"), 2.0, 1.0),
        draw("Generator.binomial", words, 2.0**53, 0.5),
        draw("RandomState.gamma", words, np.nan, 1.0),
    ]:
        assert np.isnan(outcome[0]) and outcome[1] == 0
    assert draw("Generator.poisson", words, -1.0, runs=False) == [0, 0]


def test_malformed_calls_are_rejected():
    with pytest.raises(ValueError, match="failed"):
        draw("Generator.poisson", np.zeros(9, "u8"), 1.0, operands=6)
    with pytest.raises(ValueError, match="no kernel"):
        draw("Generator.poisson", np.zeros(9), 1.0)
    with pytest.raises(ValueError, match="types"):
        _calls.bind_draw(1, print, 0, "ddddd", True, (0, 0, 0), (0, 0, 0), (0, 0))
