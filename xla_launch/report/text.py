"""The plain-text report of `--explain`."""

from __future__ import annotations

import os

from xla_launch.metrics.events import ClusterRecord, Refusal, RegionRecord
from xla_launch.metrics.snapshot import Snapshot


def explain(snapshot: Snapshot, folder: str) -> str:
    """Clusters and refusals, each in the order of their source lines, relative to `folder`."""
    lines = [f"xla-launch: {snapshot.stats()}"]
    if snapshot.clusters:
        lines += ["", "Compiled"]
        lines += (_cluster_line(c, folder) for c in sorted(snapshot.clusters, key=_position))
        lines += _left_out(snapshot.cluster_count - len(snapshot.clusters), "fewer launches")
    if snapshot.refusals:
        lines += ["", "Not compiled"]
        for refusal in sorted(snapshot.refusals, key=lambda r: (r.file, r.line)):
            lines += _refusal_lines(refusal, snapshot.refusals[refusal], folder)
        lines += _left_out(snapshot.refusal_count - len(snapshot.refusals), "less time")
    if not snapshot.clusters and not snapshot.refusals:
        lines.append("No code was considered for compilation.")
    return "".join(f"{printable(line)}\n" for line in lines)


def printable(text: str) -> str:
    """File names and source text must not move the cursor or forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _position(cluster: ClusterRecord) -> tuple[str, int]:
    return (cluster.region.file, cluster.region.first_line) if cluster.region else ("", 0)


def _cluster_line(cluster: ClusterRecord, folder: str) -> str:
    facts = [
        f"{cluster.ops:,} op{'s' * (cluster.ops != 1)} on {cluster.device}",
        f"{cluster.launches:,} launch{'es' * (cluster.launches != 1)}",
    ]
    if cluster.compile_seconds:
        facts.append(f"compiled in {_duration(cluster.compile_seconds)}")
    if cluster.speedup is not None:
        facts.append(f"speed-up {cluster.speedup:.2f}x")
    region = cluster.region
    place = f"{_span(region, folder)} {region.kind}" if region else cluster.name
    return f"  {place}: {', '.join(facts)}"


def _refusal_lines(refusal: Refusal, region: RegionRecord | None, folder: str) -> list[str]:
    file = refusal.file.removeprefix(folder + os.sep)
    lines = [f"  {file}:{refusal.line} {refusal.reason}: {refusal.detail}"]
    if region:
        seconds, span = _duration(region.plain_seconds), _span(region, folder)
        lines.append(f"    time: {seconds} as written in the {region.kind} at {span}")
    if refusal.advice:
        lines.append(f"    advice: {refusal.advice}")
    return lines


def _left_out(count: int, why: str) -> list[str]:
    return [f"  and {count:,} more with {why}"] if count > 0 else []


def _span(region: RegionRecord, folder: str) -> str:
    last = f"-{region.last_line}" if region.last_line > region.first_line else ""
    return f"{region.file.removeprefix(folder + os.sep)}:{region.first_line}{last}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"
