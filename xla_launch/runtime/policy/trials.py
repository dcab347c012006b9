"""What the autotuner compares: plain Python, and one plan compiled with various options."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from math import inf

from xla_launch.backend.options import CompileOptions
from xla_launch.backend.traits import FunctionTraits
from xla_launch.runtime.policy.cost_model import LONG_TRIAL_SECONDS, TRIAL_SAMPLES, TRIAL_SECONDS
from xla_launch.runtime.specialized_plan import SpecializedPlan


@dataclass
class Timing:
    """The total of some timed runs, each of any number of units."""

    seconds: float = 0.0
    units: int = 0
    samples: int = 0
    best_unit_seconds: float = inf

    def add(self, seconds: float, units: int) -> None:
        self.seconds += seconds
        self.units += units
        self.samples += 1
        if units:
            self.best_unit_seconds = min(self.best_unit_seconds, seconds / units)

    @property
    def unit_seconds(self) -> float:
        return self.seconds / self.units if self.units else inf

    @property
    def is_conclusive(self) -> bool:
        needed = TRIAL_SECONDS if self.samples >= TRIAL_SAMPLES else LONG_TRIAL_SECONDS
        return self.seconds >= needed


@dataclass
class Baseline:
    """What is known of plain Python's speed on one specialization's work."""

    # It is started afresh whenever it may be out of date.
    timing: Timing
    # All the plain time so far, timed or not.
    total_seconds: float
    # The latest time for a unit, which outlasts `timing`.
    unit_seconds: float = 0.0
    # Whether a compilation may have slowed Python down while it was timed.
    is_suspect: bool = False
    # It is not timed again before the launches have taken this long.
    retiming_due: float = 0.0


@dataclass(eq=False)
class Candidate:
    """The plan compiled with one set of options, and its speed."""

    options: CompileOptions
    plan: SpecializedPlan
    # What it was last judged by, and its launches as the incumbent since then.
    timing: Timing = field(default_factory=Timing)
    window: Timing = field(default_factory=Timing)
    is_warm: bool = False
    has_had_second_chance: bool = False
    # Whether it has been launched by direct calls.
    has_run_batch: bool = False


def search_space(traits: FunctionTraits, has_slow_ops: bool) -> list[CompileOptions]:
    """The options that are worth a trial, with the likeliest winner first."""
    is_serial = traits.has_loop and traits.is_tiny
    base = CompileOptions(threads=not traits.is_small, is_serial=is_serial, reads_in_place=True)
    whole = [replace(base, whole_loops=True, threads=False)] if traits.has_loop else []
    hosted = [replace(base, slow_ops_on_host=True)] if has_slow_ops else []
    if traits.is_small:
        return [*whole, base, *hosted]
    return [base, *whole, *hosted] if traits.has_loop else [*hosted, base]
