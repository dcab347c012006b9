"""A run as plain data. The JSON report is this, and the text and the page are made from it."""

from __future__ import annotations

import linecache
import os
import sys
import time
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any, NamedTuple

from xla_launch import __version__
from xla_launch.metrics.events import ClusterDetails, ClusterRecord, Refusal, RegionRecord
from xla_launch.metrics.snapshot import Snapshot
from xla_launch.report import causes
from xla_launch.report.account import Account, Place
from xla_launch.report.headline import headline
from xla_launch.report.outline import Block, Outline
from xla_launch.report.reasons import GUIDANCE, advice_for
from xla_launch.settings import Settings

if TYPE_CHECKING:
    from xla_launch.report.sampler import Sampler

# The format's version. It changes only when a field is removed, or changes its meaning.
VERSION = 1
MAX_GRAPH_NODES = 400
MAX_GRAPHS = 12
MAX_SOURCE_LINES = 20_000
# How many places are kept besides the refused ones.
MAX_PLACES = 200
# A library call is named if it has this share of a refused region's time.
NAMED_LIBRARY_SHARE = 0.3
# A refused region needs no change if its own time is this small beside that compiled inside it.
NEGLIGIBLE_SHARE = 0.1


def describe(
    snapshot: Snapshot,
    folder: str,
    with_details: bool,
    sampler: Sampler | None = None,
    settings: Settings | None = None,
    cell_name: Callable[[str], str | None] = lambda file: None,
) -> dict[str, Any]:
    """Build the report's document from a snapshot of the recorder, and from any samples.

    Each list has its costliest item first. Files are named relative to `folder`, unless they are
    cells and so have a `cell_name`.
    """
    writer, now = _DocumentWriter(folder, snapshot.started, cell_name), time.monotonic()
    samples, seconds = sampler.samples(now) if sampler else None, now - snapshot.started
    account = Account(snapshot, samples, seconds, Outline(writer.lines), settings or Settings())
    refusals = _refusals(snapshot, account)
    summed = writer.account(account, {refusal: i for i, refusal in enumerate(refusals)})
    clusters = sorted(snapshot.clusters, key=lambda c: (-c.launch_seconds, -c.launches))
    forgotten = snapshot.refusal_count - len(snapshot.refusals)
    return {
        "summary": headline(summed),
        "format": "xla-launch report",
        "version": VERSION,
        "xla_launch": __version__,
        "script": writer.name(sys.argv[0]) if sys.argv else "",
        "seconds": seconds,
        "account": summed,
        "totals": asdict(snapshot.stats())
        | {"refusals": len(refusals) + forgotten, "recompilations": snapshot.recompilation_count},
        "clusters": [writer.cluster(cluster, with_details) for cluster in clusters],
        "refusals": [writer.refusal(refusal, listed) for refusal, listed in refusals.items()],
        "recompilations": [
            {"region": writer.region(region), "changes": list(changes)}
            for region, changes in snapshot.recompilations
        ],
        "sources": writer.sources() if with_details else {},
    }


class _Listed(NamedTuple):
    """A refusal's costliest region with its time, and whether the refusal is on every path."""

    region: RegionRecord | None
    seconds: float
    is_certain: bool


def _refusals(snapshot: Snapshot, account: Account) -> dict[Refusal, _Listed]:
    """The account's refusals, the costliest first."""
    regions = dict([*snapshot.obstacles]) | snapshot.refusals
    is_certain: dict[Refusal, bool] = {}
    for place in account.places:
        is_certain |= {x: y or is_certain.get(x, False) for x, y in place.refusals.items()}
    seconds = {x: account.seconds_as_written(regions[x]) for x in is_certain}
    ranked = sorted(seconds, key=lambda x: -seconds[x])
    return {x: _Listed(regions[x], seconds[x], is_certain[x]) for x in ranked}


class _DocumentWriter:
    """Converts records to plain data, and notes which source files they mention."""

    def __init__(self, folder: str, started: float, cell_name: Callable[[str], str | None]) -> None:
        self._folder, self._started, self._cell_name = folder, started, cell_name
        self._files: dict[str, str] = {}

    def name(self, file: str) -> str:
        name = self._cell_name(file) or file.removeprefix(self._folder + os.sep)
        return self._files.setdefault(file, name)

    def lines(self, file: str) -> list[str]:
        """The lines of a Python file or cell. Any other file, such as a graph's, has none."""
        if file[:1] == "<":
            return linecache.getlines(file)
        is_python = file.endswith(".py") or "." not in os.path.basename(file)
        return linecache.getlines(os.path.join(self._folder, file)) if is_python else []

    def sources(self) -> dict[str, list[str]]:
        """The lines of each Python file or cell that has been mentioned."""
        return {
            name: [line.rstrip("\n") for line in lines[:MAX_SOURCE_LINES]]
            for file, name in self._files.items()
            if (lines := self.lines(file))
        }

    def region(self, region: RegionRecord | Block | None) -> dict[str, Any] | None:
        if region is None:
            return None
        span = {"first_line": region.first_line, "last_line": region.last_line}
        return {"kind": region.kind, "file": self.name(region.file), **span}

    def _line(self, file: str, line: int) -> dict[str, Any]:
        source = "".join(self.lines(file)[line - 1 : line]).strip() if line else ""
        return {"file": self.name(file), "line": line, "source": source}

    def refusal(self, refusal: Refusal, listed: _Listed) -> dict[str, Any]:
        return {
            "reason": refusal.reason.value,
            "kind": GUIDANCE[refusal.reason].kind,
            **self._line(refusal.file, refusal.line),
            "detail": refusal.detail,
            "advice": advice_for(refusal),
            "is_on_every_path": listed.is_certain,
            "region": self.region(listed.region),
            "seconds": listed.seconds,
        }

    def account(self, account: Account, numbers: dict[Refusal, int]) -> dict[str, Any]:
        minor = set([x for x in account.places if not x.refusals][MAX_PLACES:])
        return {
            "seconds": account.seconds,
            "is_sampled": account.is_sampled,
            "parts": account.parts,
            "saved_seconds": account.saved_seconds,
            "import_seconds": sum(x.seconds for x in account.places if x.cause is causes.IMPORTING),
            "places": [self._place(x, numbers) for x in account.places if x not in minor],
        }

    def _place(self, place: Place, numbers: dict[Refusal, int]) -> dict[str, Any]:
        """A place is at its first refusal, or else at its hottest line."""
        at = next(iter(place.refusals), None) or max(
            place.lines, key=place.lines.__getitem__, default=None
        )
        inside = place.compiled_inside
        is_negligible = inside and place.seconds < NEGLIGIBLE_SHARE * inside.total()
        return {
            "part": place.part,
            "seconds": place.seconds,
            "region": self.region(place.block),
            **(self._line(at.file, at.line) if at else {"file": "", "line": 0, "source": ""}),
            **(place.cause or causes.Cause(""))._asdict(),
            "refusals": [numbers[refusal] for refusal in place.refusals],
            "library": _main_library_call(place) if place.refusals else None,
            "is_partly_compiled": place.is_partly_compiled,
            "time_is_in": self.region(inside.most_common(1)[0][0]) if is_negligible else None,
        }

    def cluster(self, cluster: ClusterRecord, with_details: bool) -> dict[str, Any]:
        facts = {
            "name": cluster.name,
            "region": self.region(cluster.region),
            "device": cluster.device,
            "ops": cluster.ops,
            "launches": cluster.launches,
            "launch_seconds": cluster.launch_seconds,
            "compile_seconds": cluster.compile_seconds,
            "status": _status(cluster),
            # A trial that was cut short has an infinite speed-up, which JSON cannot hold.
            "speedup": cluster.speedup if 0 < (cluster.speedup or 0) < float("inf") else None,
        }
        return facts | self._details(cluster.details) if with_details else facts

    def _details(self, details: ClusterDetails | None) -> dict[str, Any]:
        if details is None:
            return {"lines": {}, "graphs": [], "stablehlo": "", "timeline": []}
        lines: dict[str, list[int]] = {}
        for file, line in compiled_lines(details):
            lines.setdefault(self.name(file), []).append(line)
        return {
            "lines": lines,
            "graphs": list(_graphs(details))[:MAX_GRAPHS],
            "stablehlo": zlib.decompress(details.stablehlo).decode() if details.stablehlo else "",
            "timeline": [
                asdict(span)
                | {"start": span.start - self._started, "end": span.end - self._started}
                for span in details.spans
            ],
        }


def _status(cluster: ClusterRecord) -> str:
    if cluster.lost_to:
        return f"no faster than {cluster.lost_to}"
    return "in use" if cluster.launches else "never launched"


def _main_library_call(place: Place) -> dict[str, Any] | None:
    """The library function that has much of a place's time, if there is one.

    NumPy's are left out. They release the GIL, so one short call can get all of a loop's samples.
    """
    calls = Counter[str]()
    for line, seconds in place.lines.items():
        if line.callee and line.package != "numpy":
            calls[causes.in_library(line).detail] += seconds
    for detail, seconds in calls.most_common(1):
        if seconds >= NAMED_LIBRARY_SHARE * place.seconds:
            return {"detail": detail, "seconds": seconds}
    return None


def compiled_lines(details: ClusterDetails) -> list[tuple[str, int]]:
    """Every line that gave the cluster an operation, in inlined functions too."""
    nodes = (node for _, function in _functions(details) for node in function.body.nodes)
    return sorted({node.location for node in nodes if node.location and node.op != "Const"})


def _functions(details: ClusterDetails) -> list[tuple[str, Any]]:
    """The cluster's function and every one that it calls, each with a title."""
    from xla_launch.graph import Function

    found = [("cluster", details.function)]
    for _, function in found:
        for node in function.body.nodes:
            called = ((key, x) for key, x in node.attrs.items() if isinstance(x, Function))
            found += [(f"{node.op} {key.replace('_', ' ')}", x) for key, x in called]
    return found


def _graphs(details: ClusterDetails) -> Iterator[dict[str, Any]]:
    """A picture of each of the cluster's functions, the largest first.

    Constants and packed scalars would fill the picture, and are left out.
    """
    for title, function in sorted(_functions(details), key=lambda x: -len(x[1].body.nodes)):
        shown = [node for node in function.body.nodes if node.op not in ("Const", "Element")]
        read = {name for node in shown for name, _ in node.inputs}
        shown = [node for node in shown if node.op != "Placeholder" or node.name in read]
        numbers = {node.name: number for number, node in enumerate(shown[:MAX_GRAPH_NODES])}
        nodes = [
            {
                "op": node.attrs.get("name", "input" if node.op == "Placeholder" else node.op),
                "inputs": sorted({numbers[name] for name, _ in node.inputs if name in numbers}),
                "line": node.location.line if node.location else None,
            }
            for node in shown[:MAX_GRAPH_NODES]
        ]
        yield {"title": title, "nodes": nodes, "omitted": len(shown) - len(nodes)}
