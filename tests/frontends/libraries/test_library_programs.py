"""Random programs with library calls, selections, draws and prints agree with Python."""

import pytest

from tests.frontends.libraries import library_programs

SEEDS, BATCH, MIN_LAUNCHED = 30, 10, 7


@pytest.mark.slow
@pytest.mark.parametrize("first_seed", range(0, SEEDS, BATCH))
def test_random_programs_agree_with_python(first_seed):
    seeds = range(first_seed, first_seed + BATCH)
    assert sum(map(library_programs.check, seeds)) >= MIN_LAUNCHED
