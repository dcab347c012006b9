"""The default policy gives up on a trace whose restarts take longer than it can afford."""

from itertools import count

from tests.frontends.differential import run_both
from xla_launch.frontends.numpy.dispatch import dispatcher, tracing
from xla_launch.metrics.events import Reason
from xla_launch.runtime.policy import cost_model
from xla_launch.runtime.policy.budget import BUDGET

# Its trace restarts, since the dict turns out to grow.
COUNTING = """
    counts = {}
    for i in range(50_000):
        counts[i % 9] = counts.get(i % 9, 0) + 1
"""


def test_restarts_end_at_the_deadline_unless_compiling_is_forced(monkeypatch):
    for name in ("MIN_OBSERVED_SECONDS", "FIRST_TRACE_SECONDS", "TRACE_SECONDS"):
        monkeypatch.setattr(cost_model, name, 0.0)
    monkeypatch.setattr(cost_model, "SERVER_START_SECONDS", 1e9)
    monkeypatch.setattr(cost_model, "MIN_TRACE_LIMIT_SECONDS", 1500.0)
    monkeypatch.setattr(BUDGET, "spent", -1e9)
    clock = count(step=1000)
    for module in (dispatcher, tracing):
        monkeypatch.setattr(module, "thread_time", clock.__next__)

    report = run_both(COUNTING, compile="auto")
    assert report.reasons() == {Reason.TOO_LARGE} and not report.launches
    assert next(clock) == 3000, "one attempt was made, and no second trace"
    assert run_both(COUNTING.replace("50_000", "9")).launches
