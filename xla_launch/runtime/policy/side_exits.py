"""Whether the side exits for a branch's output cost more than compiling that branch would."""

from __future__ import annotations

from xla_launch.runtime.policy import cost_model
from xla_launch.runtime.policy.autotuner import Autotuner


class SideExitCosts:
    """Counts one specialization's side exits. They `are_frequent` once a new trace would pay."""

    def __init__(self, autotuner: Autotuner) -> None:
        self._autotuner = autotuner
        self._units = self._exits = 0
        self.are_frequent = False

    def ran(self, units: int, *, has_exited: bool, remaining: int | None = None) -> None:
        """Count some units of work, of which the last may have taken a side exit."""
        self._units += units
        self._exits += has_exited
        if not has_exited or self._exits < cost_model.OBSERVED_EXITS:
            return
        tuner, lost = self._autotuner, self._seconds_lost_per_unit
        to_come = max(remaining or 0, self._units) * lost
        is_ruinous = lost > cost_model.NARROW_LEAD_SHARE * tuner.plain_unit_seconds
        pays = to_come > tuner.costs.compile_seconds + cost_model.RETRACE_SECONDS
        self.are_frequent = is_ruinous or pays

    def outweigh(self, added_unit_seconds: float, *, are_in_inner_loop: bool) -> bool:
        """Whether they cost clearly more than adding this much work to every unit.

        An inner loop can be launched by itself, and then loses only its own launches.
        """
        lost = self._seconds_lost_per_unit
        if are_in_inner_loop:
            lost = min(lost, 2 * self._autotuner.costs.launch_seconds)
        return lost > 2 * added_unit_seconds

    @property
    def _seconds_lost_per_unit(self) -> float:
        tuner = self._autotuner
        return self._exits * (tuner.costs.launch_seconds + tuner.plain_unit_seconds) / self._units
