"""Random programs on containers must agree with Python, and most must really be launched."""

import pytest

from tests.frontends.python_data import container_programs


@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 50), marks=pytest.mark.slow)])
def test_random_programs_agree_in_value_type_and_identity(seeds):
    assert sum(map(container_programs.check, seeds)) >= 0.8 * len(seeds)
