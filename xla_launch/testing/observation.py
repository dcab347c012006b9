"""The launches, compilations and refusals of one `with` block."""

from __future__ import annotations

import os

from xla_launch.metrics.events import Reason, Refusal, RegionRecord
from xla_launch.metrics.recorder import Recorder
from xla_launch.metrics.snapshot import Snapshot, Stats
from xla_launch.report.document import describe
from xla_launch.report.text import sections


class Observation:
    """What an assertion's block did. Its fields are filled in when the block ends."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder, self._before = recorder, recorder.snapshot()
        self._launches = {cluster: cluster.launches for cluster in self._before.clusters}
        self._runs = {r: r.plain_runs for _, r in self._before.refused if r}
        self.stats = Stats()
        self.records = Snapshot()
        self.discarded_launches = 0

    def finish(self) -> None:
        """Keep what the recorder has gained since the block began."""
        after, before, records = self._recorder.snapshot(), self._before, self.records
        self.stats = after.stats() - before.stats()
        records.clusters = {
            c: None for c in after.clusters if c.launches > self._launches.get(c, 0)
        }
        records.refusals = {r: x for r, x in after.refused if self._is_fallback(r, x)}
        new = after.recompilation_count - before.recompilation_count
        records.recompilations = after.recompilations[-new:] if new else []
        records.cluster_count, records.refusal_count = len(records.clusters), len(records.refusals)
        records.recompilation_count = new
        checks = [x.fallbacks.get(Reason.RUNTIME_CHECK, 0) for x in (before, after)]
        self.discarded_launches = checks[1] - checks[0]

    def _is_fallback(self, refusal: Refusal, region: RegionRecord | None) -> bool:
        """Whether a refusal made the block run code as written.

        Set-up code that runs once is no fallback, as long as something else was compiled.
        """
        if region is None:
            return refusal not in self._before.refusals
        runs = region.plain_runs - self._runs.get(region, 0)
        if region.kind not in ("function", "statements") or not self.stats.launches:
            return runs > 0
        return runs > 1 and refusal.reason is not Reason.TOO_SMALL

    def failure(self, message: str) -> AssertionError:
        """An error with this message, and with what `--explain` would say of the block."""
        document = describe(self.records, os.getcwd(), with_details=False)
        return AssertionError(f"{message}\n{sections(document)}")
