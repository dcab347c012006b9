"""The state that the recorder keeps, and its totals."""

from __future__ import annotations

import time
from dataclasses import astuple, dataclass

from xla_launch.metrics.events import ClusterRecord, Reason, Recompilation, Refusal, RegionRecord

# Upper bounds, in seconds, of the compile duration histogram.
COMPILE_BUCKETS = (0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, float("inf"))


@dataclass(frozen=True)
class Stats:
    """Totals since the process started. Subtract two to measure what happened between them."""

    launches: int = 0
    compilations: int = 0
    cache_hits: int = 0
    fallbacks: int = 0
    clusters: int = 0

    def __sub__(self, earlier: Stats) -> Stats:
        if not isinstance(earlier, Stats):
            return NotImplemented
        return Stats(*(a - b for a, b in zip(astuple(self), astuple(earlier), strict=True)))

    def __str__(self) -> str:
        return ", ".join(f"{k.replace('_', ' ')}: {count:,}" for k, count in vars(self).items())


class Snapshot:
    """Every counter by its labels, and the records that were kept."""

    def __init__(self) -> None:
        self.launches: dict[str, int] = {}
        # By device, and by the position in COMPILE_BUCKETS.
        self.compilations: dict[tuple[str, int], int] = {}
        self.compile_seconds: dict[str, float] = {}
        self.cache_requests: dict[tuple[str, bool], int] = {}
        self.cache_evictions: dict[str, int] = {}
        self.cache_bytes: dict[str, int] = {}
        self.fallbacks: dict[Reason, int] = {}
        # An ordered set.
        self.clusters: dict[ClusterRecord, None] = {}
        # Each refusal, with the costliest region that it kept from being compiled.
        self.refusals: dict[Refusal, RegionRecord | None] = {}
        # Each refusal with every one of its regions.
        self.refused: dict[tuple[Refusal, RegionRecord | None], None] = {}
        # What else is in the way in those regions, and whether it is so on every path.
        self.obstacles: dict[tuple[Refusal, RegionRecord], bool] = {}
        # The latest region of each kind that starts on each line of each file.
        self.regions: dict[tuple[str, int, str], RegionRecord] = {}
        self.cluster_count = 0
        self.refusal_count = 0
        self.recompilations: list[Recompilation] = []
        self.recompilation_count = 0
        self.started = time.monotonic()

    def add(self, table: str, key: object, amount: float) -> None:
        counters = getattr(self, table)
        counters[key] = counters.get(key, 0) + amount

    def copy(self) -> Snapshot:
        twin = Snapshot()
        for name, value in vars(self).items():
            setattr(twin, name, value.copy() if isinstance(value, dict | list) else value)
        return twin

    def stats(self) -> Stats:
        return Stats(
            launches=sum(self.launches.values()),
            compilations=sum(self.compilations.values()),
            cache_hits=sum(count for (_, hit), count in self.cache_requests.items() if hit),
            fallbacks=sum(self.fallbacks.values()),
            clusters=self.cluster_count,
        )
