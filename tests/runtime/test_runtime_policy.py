"""The policy's decisions, on made-up times."""

from types import SimpleNamespace

import numpy as np
import pytest

from xla_launch.graph import TensorType
from xla_launch.metrics.events import ClusterRecord, Reason, RegionRecord
from xla_launch.metrics.recorder import Recorder
from xla_launch.ops.builder import Builder, build_function
from xla_launch.runtime import policy as policy_module
from xla_launch.runtime.engine import Engine
from xla_launch.runtime.pacing import Pace
from xla_launch.runtime.policy import THREAD, RegionPolicy, Visit
from xla_launch.runtime.race import Race
from xla_launch.settings import Settings


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(policy_module, "plain_clock", lambda: clock.now)
    monkeypatch.setattr(RegionPolicy, "any_traced", False)
    monkeypatch.setattr(THREAD, "visits", [])
    return clock


def new_policy():
    return RegionPolicy(
        Engine(Settings(), Recorder()), RegionRecord("loop", "a.py", 1, 2), lambda: "a"
    )


class Contest:
    """A race whose programs are ready at once."""

    def __init__(self):
        g = Builder()
        x = g.placeholder(TensorType(np.dtype(float), (4,)))
        self.policy, self.compiled = new_policy(), []
        self.visit, self.record = Visit(self.policy, None), ClusterRecord("f", "cpu:0", 1)
        self.race = Race(
            self.policy, self, build_function([x], [g.op("Add", x, x)]), [x.type], 1e-6
        )

    def has_slow_ops(self, types):
        return False

    def specialize(self, types, variant, region):
        self.compiled.append(variant)
        return SimpleNamespace(ready=True, error=None, records=[self.record], compile_seconds=0.1)

    def run(self, units, plain, compiled):
        """The share of the units that were launched."""
        launched = 0
        for _ in range(units):
            if contender := self.race.contender(self.visit):
                self.race.launched(contender, compiled, 1)
                launched += 1
            else:
                self.race.ran_plain(plain, 1, plain)
        return launched / units

    def reasons(self):
        return {refusal.reason for refusal in self.policy.engine.recorder.snapshot().refusals}


def test_nothing_is_compiled_before_it_would_pay(clock):
    contest = Contest()
    assert contest.run(4, plain=0.01, compiled=0.001) == 0 and not contest.compiled


def test_a_faster_program_stays_and_leaves_a_verdict(clock):
    contest = Contest()
    assert contest.run(1000, plain=0.01, compiled=0.001) > 0.85
    assert contest.record.speedup == pytest.approx(10)
    assert new_policy().verdict["pays"]


def test_a_slower_program_is_dropped_and_tried_again_ever_more_rarely(clock):
    contest = Contest()
    assert 0 < contest.run(2000, plain=0.01, compiled=0.02) < 0.02
    assert contest.reasons() == {Reason.SLOWER} and not new_policy().verdict
    assert contest.run(20000, plain=0.01, compiled=0.001) > 0.5


def test_a_winner_that_slows_down_is_dropped(clock):
    contest = Contest()
    contest.run(300, plain=0.01, compiled=0.001)
    assert contest.run(1000, plain=0.01, compiled=0.03) < 0.1


@pytest.mark.parametrize(("total", "traced"), [(2, False), (1000, True), (None, False)])
def test_a_loops_remaining_iterations_count(clock, total, traced):
    policy = new_policy()
    visit = Visit(policy, total)
    clock.now, visit.done, policy.uncovered = 0.02, 1, 0.02
    assert policy.should_trace(visit) is traced


def test_an_inner_loop_waits_for_the_outer_one_and_counts_its_iterations(clock):
    outer, inner = new_policy(), new_policy()
    Visit(outer, 1000)
    visit = Visit(inner, 2)
    clock.now, visit.done, inner.uncovered = 0.02, 1, 0.02
    assert not inner.should_trace(visit)
    outer.refuse(Reason.UNSUPPORTED_CALL, "`print` is not compiled")
    assert inner.should_trace(visit)


def test_launches_grow_to_their_target_and_shrink_when_too_long():
    pace = Pace(1, 10**9, unit_seconds=1e-3, fixed_seconds=0)
    for _ in range(4):
        pace.ran(trips := pace.trips(0, None), trips * 1e-3, is_trial=False)
    assert pace.trips(0, None) == pytest.approx(150, abs=1) and pace.trips(0, 7) == 7
    pace.ran(150, 1.5, is_trial=False)
    assert pace.trips(0, None) == pytest.approx(15, abs=1)


def test_regular_side_exits_are_foreseen():
    pace = Pace(1, 10**9, unit_seconds=1e-6, fixed_seconds=0)
    pace.stopped(10, 10)
    pace.stopped(110, 99)
    assert (pace.trips(111, None), pace.trips(210, None)) == (99, 0)
