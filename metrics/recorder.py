"""The process-wide counters and records that `stats()`, Prometheus and `--explain` read."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from xla_launch.metrics.events import ClusterRecord, Reason, Refusal, RegionRecord
from xla_launch.metrics.snapshot import COMPILE_BUCKETS, Snapshot, Stats

# Of clusters, and of refusals. Only the records are bounded: the counters miss nothing.
MAX_RECORDS = 1000

Key = TypeVar("Key")


class Recorder:
    def __init__(self) -> None:
        self._state = Snapshot()
        self._renew_lock()

    def _renew_lock(self) -> None:
        # Re-entrant, since a signal handler may ask for the stats in the middle of a count.
        self._lock = threading.RLock()

    def launch(self, cluster: ClusterRecord) -> None:
        with self._lock:
            cluster.launches += 1
            launches = self._state.launches
            launches[cluster.device] = launches.get(cluster.device, 0) + 1
            if cluster not in self._state.clusters:
                self._keep(cluster)

    def compilation(self, cluster: ClusterRecord, seconds: float) -> None:
        """Count one compilation, and add its time to the cluster's record."""
        bucket = next(i for i, bound in enumerate(COMPILE_BUCKETS) if seconds <= bound)
        with self._lock:
            state, device = self._state, cluster.device
            cluster.compile_seconds += seconds
            counts = list(state.compilations.get(device, [0] * len(COMPILE_BUCKETS)))
            counts[bucket] += 1
            state.compile_seconds[device] = state.compile_seconds.get(device, 0.0) + seconds
            state.compilations[device] = tuple(counts)

    def cluster(self, cluster: ClusterRecord) -> None:
        """Count a new cluster, and keep its record for the report."""
        with self._lock:
            if cluster not in self._state.clusters:
                self._state.cluster_count += 1
                self._state.launches.setdefault(cluster.device, 0)
                self._keep(cluster)

    def cache_request(self, tier: str, hit: bool) -> None:
        self._count(self._state.cache_requests, (tier, hit))

    def cache_eviction(self, tier: str) -> None:
        self._count(self._state.cache_evictions, tier)

    def cache_size(self, tier: str, size_bytes: int) -> None:
        with self._lock:
            self._state.cache_bytes[tier] = size_bytes

    def refusal(self, refusal: Refusal, region: RegionRecord | None) -> None:
        """Keep the record and count one fallback, unless an equal record is already kept."""
        with self._lock:
            refusals = self._state.refusals
            if refusal not in refusals:
                _make_room(refusals, lambda kept: _plain_seconds(refusals[kept]))
                refusals[refusal] = region
                self._state.refusal_count += 1
                self.fallback(refusal.reason)
            elif _plain_seconds(region) > _plain_seconds(refusals[refusal]):
                refusals[refusal] = region

    def fallback(self, reason: Reason) -> None:
        self._count(self._state.fallbacks, reason)

    def snapshot(self) -> Snapshot:
        with self._lock:
            return self._state.copy()

    def stats(self) -> Stats:
        with self._lock:
            return self._state.stats()

    def _count(self, counters: dict[Key, int], key: Key) -> None:
        with self._lock:
            counters[key] = counters.get(key, 0) + 1

    def _keep(self, cluster: ClusterRecord) -> None:
        _make_room(self._state.clusters, lambda kept: kept.launches)
        self._state.clusters[cluster] = None


def _plain_seconds(region: RegionRecord | None) -> float:
    return -1.0 if region is None else region.plain_seconds


def _make_room(records: dict[Key, Any], importance: Callable[[Key], float]) -> None:
    """Drop the less important half of a full table, so that sorting is rare."""
    if len(records) >= MAX_RECORDS:
        for key in sorted(records, key=importance)[: MAX_RECORDS // 2]:
            del records[key]


RECORDER = Recorder()

if hasattr(os, "register_at_fork"):
    # The thread that held the lock does not exist in the child.
    os.register_at_fork(after_in_child=RECORDER._renew_lock)
