import pytest

from tests.frontends.eager_jax.differential import run_both
from tests.frontends.eager_jax.programs import program


@pytest.mark.slow
def test_random_programs_give_eager_jaxs_bits():
    assert sum(bool(run_both(program(seed)).launches) for seed in range(8)) >= 6
