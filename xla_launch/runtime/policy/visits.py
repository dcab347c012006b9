"""The regions that are running now, and the estimate of how long they will go on.

It loads before the script, so it imports neither NumPy nor JAX.
"""

from __future__ import annotations

import threading
from itertools import takewhile
from typing import Protocol

from xla_launch.metrics.events import RegionRecord
from xla_launch.runtime.policy.budget import plain_clock
from xla_launch.runtime.policy.cost_model import FEW_TRIPS, OUTER_UNIT_SECONDS, SETTING_UP_SECONDS


class VisitedRegion(Protocol):
    """What a visit needs to know of a region's policy."""

    record: RegionRecord
    may_launch: bool


class Visit:
    """One run of a region, from entry to exit. Its times are by the plain clock.

    Its work is counted in units: a loop's iterations, or one for any other region.
    """

    __slots__ = ("chunk_started", "chunk_units", "done", "region", "started", "total")

    def __init__(self, region: VisitedRegion, total: int | None) -> None:
        self.region, self.total, self.done = region, total, 0
        self.started = self.chunk_started = plain_clock()
        # How many units began at `chunk_started`.
        self.chunk_units = 1
        RUNNING.visits.append(self)

    def leave(self) -> None:
        """End this visit, and any inside it that an exception has cut short."""
        visits = RUNNING.visits
        if visits and visits[-1] is self:
            visits.pop()
        elif self in visits:
            del visits[visits.index(self) :]

    def future_seconds(self, spent: float) -> float:
        """Estimate the time to come of a region that has taken `spent` so far.

        It is the larger of that time and the region's share of what the enclosing loops have left.
        """
        now = plain_clock()
        own = ahead = self._remaining_seconds(now)
        best = max(spent, own)
        for outer in reversed(RUNNING.visits[:-1]):
            if outer.total is not None:
                begun = outer.done + outer.chunk_units
                elapsed = now - outer.started + ahead
                ahead += elapsed / begun * max(outer.total - begun, 0)
                best = max(best, ahead * min((spent + own) / max(elapsed, 1e-9), 1))
        return best

    @property
    def is_passing(self) -> bool:
        """Whether this may be the region's only visit, and has too few units to try a launch on."""
        is_first = self.region.record.plain_seconds <= plain_clock() - self.started
        if not (is_first and self.total is not None and self.total < FEW_TRIPS):
            return False
        around = takewhile(lambda visit: visit is not self, RUNNING.visits)
        return self.total == 1 or all(outer.total == 1 for outer in around)

    def defers_to_outer_region(self) -> bool:
        """Whether an enclosing region may soon be compiled, and this one as a part of it."""
        now = plain_clock()
        end = now + self._remaining_seconds(now)
        return any(
            outer.region.may_launch
            and outer.region is not self.region
            and end - outer.chunk_started < OUTER_UNIT_SECONDS
            for outer in RUNNING.visits[:-1]
            if not outer.is_passing
        )

    def _remaining_seconds(self, now: float) -> float:
        """The time of the units to come. The first ones are slow, as they load and set up."""
        elapsed = now - self.started
        if self.total is None or self.done < (1 if elapsed > SETTING_UP_SECONDS else 2):
            return 0.0
        unit_seconds = min(elapsed / self.done, (now - self.chunk_started) / self.chunk_units)
        return unit_seconds * max(self.total - self.done, 0)


class _Running(threading.local):
    """The visits that a thread is inside, with the outermost first."""

    def __init__(self) -> None:
        self.visits: list[Visit] = []


RUNNING = _Running()
