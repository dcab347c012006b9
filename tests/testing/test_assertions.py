"""The assertions, as a project's tests would use them."""

import sys

import numpy as np
import pytest

from xla_launch import testing


def relax(u, steps=20):
    for _ in range(steps):
        u[1:] = 0.5 * (u[1:] + u[:-1])
    return u


def simulate(rng):
    return relax(np.array(sorted(rng.random(9))))


def curious(u):
    for _ in range(3):
        u[1:] = 0.5 * (u[1:] + u[:-1])
        id(u)


def eager(x):
    return abs(x * 2 - 1) / 3


@pytest.mark.parametrize("attempt", [1, 2])
def test_each_test_starts_with_nothing_compiled(xla, attempt):
    with xla.assert_num_compilations(1), xla.assert_num_launches(2) as seen:
        relax(np.ones(9), 300_000)
        relax(np.ones(9), 300_000)
    assert seen.stats.cache_hits == 1


def test_they_work_alone_and_put_the_code_back():
    code = relax.__code__
    with testing.assert_no_fallbacks(), testing.assert_max_compilations(1):
        simulate(np.random.default_rng(0))
    assert relax.__code__ is code


def test_each_failure_names_its_cause(xla):
    relax(np.ones(100))
    curious(np.ones(9))
    line = curious.__code__.co_firstlineno + 3
    for assertion, message in (
        (xla.assert_no_recompilations(), r"u: float64\[100\] -> float64\[101\]"),
        (xla.assert_no_fallbacks(), f"test_assertions.py:{line} unsupported_call: `id`"),
        (xla.assert_num_launches(0), r"expected 0, got \d+\n\nCompiled"),
        (xla.assert_max_compilations(-1), "expected at most -1, got 0"),
        (xla.assert_num_compilations(1), "expected 1, got 0"),
    ):
        with pytest.raises(AssertionError, match=message), assertion:
            relax(np.ones(101))
            curious(np.ones(9))
    with pytest.raises(AssertionError, match="nothing was launched"), xla.assert_no_fallbacks():
        pass


def test_the_same_result_means_the_arguments_too(xla):
    assert xla.assert_same_result(simulate, np.random.default_rng(0)).shape == (9,)
    with pytest.raises(AssertionError, match="nothing was launched"):
        xla.assert_same_result(sorted, [2, 1])
    calls = []

    def drifting(u):
        calls.append(1)
        relax(u)[0] = len(calls)

    with pytest.raises(AssertionError, match="an argument differs"):
        xla.assert_same_result(drifting, np.ones(9))


@pytest.mark.xla_launch(min_cluster_size=5)
def test_a_marker_gives_settings_and_eager_jax_counts_in_its_own_block(xla, tmp_path):
    import jax.numpy as jnp

    x = jnp.asarray(np.ones(3))
    with xla.assert_num_launches(0):
        small = eager(x)
    with xla.assert_num_launches(1), testing.assert_snapshot(tmp_path / "s.txt", update=True):
        large = eager(eager(small))
    assert (tmp_path / "s.txt").read_text().splitlines()[1:] == [
        "compiled JAX calls",
        "    return abs(x * 2 - 1) / 3",
    ]
    xla.assert_same_result(lambda v: eager(eager(v)), large)


def test_a_debugger_still_sees_every_line(xla):
    before = sys.gettrace()
    with xla.assert_num_launches(0):
        sys.settrace(lambda *event: None)
        try:
            relax(np.ones(9))
        finally:
            sys.settrace(before)
