import pytest

from tests.frontends import programs

BATCH = 10


@pytest.mark.parametrize("first_seed", range(0, 200, BATCH))
def test_random_programs_agree_with_numpy(first_seed):
    launched = sum(programs.check(seed) for seed in range(first_seed, first_seed + BATCH))
    assert launched > BATCH // 2
