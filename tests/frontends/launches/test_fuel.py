"""No launch runs for long, however its inner loops grow."""

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.dispatch.transaction import fuel_calibration
from xla_launch.frontends.numpy.tracer.loop_state import fuel
from xla_launch.metrics.events import Reason


@pytest.fixture
def small_tank(monkeypatch):
    """Enough for some thousands of small iterations."""
    monkeypatch.setattr(fuel_calibration, "ESTIMATED_CAPACITY", 200_000)
    monkeypatch.setattr(fuel_calibration, "MIN_TIMED_SECONDS", 1e9)
    monkeypatch.setattr(fuel, "HARMLESS_SECONDS", 2e-4)
    monkeypatch.setattr(fuel, "FIXED_SECONDS", 2e-4)


@pytest.mark.parametrize(
    "loop",
    [
        "for k in range(n):\n        x = x * 0.5 + k",
        "k = 0\n    while k < n:\n        x, k = x * 0.5 + k, k + 1",
        "for k in range(10**9):\n        x = x * 0.5 + k\n        if k == n:\n            break",
        "for j in range(12):\n        for k in range(n // 12):\n            x = x * 0.5 + k",
    ],
)
def test_a_function_that_runs_out_hands_over_to_its_loop(small_tank, loop):
    function = f"def relax(x, n):\n    {loop}\n    return x * 2.0\n"
    short = "found = [relax(1.0, n) for n in map(int, '30 31 32 33'.split())]\n"
    assert not compiled(function + short).fallbacks
    report = run_both(function + short + "long = relax(1.0, 600_000)")
    assert report.fallbacks[Reason.RUNTIME_CHECK] >= 1
    assert {kind for kind, _ in report.regions} == {"function", "loop"}


def test_a_loop_whose_iterations_grow_commits_in_chunks(small_tank):
    report = compiled(
        """
        rng, x, log = np.random.default_rng(0), 0.0, []
        for i in range(2000):
            for k in range(i):
                x = x * 0.5 + k
            log.append(x + rng.random())
        """
    )
    assert report.launches > 10 and not report.fallbacks and len(report.regions) == 1


def test_a_fixed_loop_that_only_late_iterations_run_is_metered(small_tank):
    report = compiled(
        """
        x = 0.0
        for i in range(20_000):
            x = x * 0.5 + i
            if i > 10_000:
                for k in range(100):
                    x = x * 0.5 + k
        """
    )
    assert report.launches > 10 and not report.fallbacks


@pytest.mark.slow
def test_a_signal_ends_a_long_call_of_a_function_that_was_hot_on_short_ones(sandbox):
    sandbox.write(
        "script.py",
        """
        import signal
        import numpy as np
        def relax(u, n):
            for _ in range(n):
                u = u + 0.1 * (1.0 - u * u)
            return u
        def expire(*_):
            raise TimeoutError
        u = np.linspace(0, 1, 100)
        for n in "30 31 32".split():
            relax(u, int(n))
        signal.signal(signal.SIGALRM, expire)
        signal.alarm(1)
        try:
            relax(u, 10**13)
        except TimeoutError:
            print("stopped")
        """,
    )
    sandbox.same_when_compiled("script.py")
