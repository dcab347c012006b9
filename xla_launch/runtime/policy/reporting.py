"""The one way to report why code ran uncompiled, or was compiled again.

It loads before the script, so it imports neither NumPy nor JAX.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Protocol

from xla_launch.metrics.events import Reason, Recompilation, Refusal, RegionRecord
from xla_launch.metrics.recorder import Recorder
from xla_launch.runtime.process.background import Cancelled
from xla_launch.runtime.process.signals import is_from_script
from xla_launch.settings import Settings


class RecorderOwner(Protocol):
    """A session, a planner or a planner's services."""

    @property
    def recorder(self) -> Recorder: ...

    @property
    def settings(self) -> Settings: ...


def report_refusal(
    owner: RecorderOwner, refusal: Refusal, region: RegionRecord | None = None
) -> None:
    """Record a refusal of code that has no policy of its own."""
    owner.recorder.refusal(refusal, region)


class Reporter:
    """Reports on one region. Each front end's trigger extends it.

    Every refusal passes through `report`, which a trigger overrides to act on it.
    """

    def __init__(self, owner: RecorderOwner, record: RegionRecord) -> None:
        self._owner = owner
        self.record = record
        owner.recorder.region(record)

    @property
    def settings(self) -> Settings:
        return self._owner.settings

    def report(self, refusal: Refusal) -> None:
        report_refusal(self._owner, refusal, self.record)

    def report_obstacles(self, found: Mapping[Refusal, bool]) -> None:
        """Record all that is in the region's way, each with whether it is so on every path."""
        self._owner.recorder.obstacles(found, self.record)

    def refuse(self, reason: Reason, detail: str, advice: str = "") -> None:
        """Report a refusal at the region's first line."""
        self.report(Refusal(reason, self.record.file, self.record.first_line, detail, advice))

    def refuse_as_slower(self) -> None:
        self.refuse(Reason.SLOWER, "compiled, it was no faster")

    def refuse_for_error(self, reason: Reason, error: Exception) -> None:
        """Turn a fault of ours into a refusal, so that it does not reach the script.

        What the script's signal handler raised is raised again. A cancelled compilation is no
        fault, and is not reported.
        """
        if is_from_script(error):
            raise error
        if not isinstance(error, Cancelled):
            self.refuse(reason, f"{type(error).__name__}: {error}".partition("\n")[0])

    def count_fallback(self, reason: Reason) -> None:
        """Count one launch whose work had to be done again without it."""
        self._owner.recorder.fallback(reason)
        self.record.stops[reason] = self.record.stops.get(reason, 0) + 1

    def report_recompilation(self, changes: Iterable[str]) -> None:
        """Record that the region needs another executable, and what has changed."""
        self._owner.recorder.recompilation(Recompilation(self.record, tuple(changes)))
