"""Random programs must agree with NumPy, and most of them must really be launched."""

import pytest

from tests.frontends import programs

SEEDS, BATCH = 120, 10
# These even seeds raise before their first launch, or are refused. Every other must be launched.
NOT_LAUNCHED = {16, 40, 58, 74, 78, 82, 102, 110, 114}
# Which formulas are refused depends on the loops that NumPy has for this CPU.
MAX_REFUSED_FORMULAS = 2


@pytest.mark.parametrize(
    "first_seed",
    [0, *(pytest.param(x, marks=pytest.mark.slow) for x in range(BATCH, SEEDS, BATCH))],
)
def test_random_programs_agree_with_numpy(first_seed):
    seeds = range(first_seed, first_seed + BATCH)
    missed = {seed for seed in seeds if not programs.check(seed)} - NOT_LAUNCHED
    assert all(seed % 2 for seed in missed) and len(missed) <= MAX_REFUSED_FORMULAS


def test_most_random_programs_must_be_launched():
    assert len(NOT_LAUNCHED) <= SEEDS // 10
