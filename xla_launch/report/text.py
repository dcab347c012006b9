"""The plain-text report of `--explain`."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator
from typing import Any

from xla_launch.report.headline import headline, place_of
from xla_launch.report.versions import with_current_fields

Record = dict[str, Any]

MAX_LISTED = 20
MAX_SOURCE_COLUMNS = 120
# Other time is listed one place at a time down to this share of the run, and this time.
MIN_LISTED_SHARE, MIN_LISTED_SECONDS = 0.01, 0.02


def explain(document: Record) -> str:
    """Format a report's document: the account in one line, the totals, and then the sections."""
    document = with_current_fields(document)
    names = ("launches", "compilations", "cache_hits", "fallbacks", "clusters")
    totals = ", ".join(f"{n.replace('_', ' ')}: {document['totals'][n]:,}" for n in names)
    opening = f"xla-launch: {printable(headline(document['account']))}\n{totals}\n"
    return opening + (sections(document) or "No code was considered for compilation.\n")


def sections(document: Record) -> str:
    """The lists of a report, each under its title."""
    clusters, totals = document["clusters"], document["totals"]
    places = document["account"]["places"]
    refused = [x for x in places if x["part"] == "refused"]
    shown: set[int] = set()
    lists = {
        "Compiled": [_cluster(x) for x in clusters if x["status"] == "in use"]
        + [_bypassed(x, document["refusals"]) for x in refused if x["time_is_in"]],
        "Not compiled": [[*_refused(x, document, shown)] for x in refused if not x["time_is_in"]],
        "Other time": _other_time(document["account"]),
        "Tried and dropped": [_cluster(x) for x in clusters if x["status"] != "in use"],
        "Recompiled": [_recompilation(x) for x in document["recompilations"]],
    }
    forgotten = {"Recompiled": totals["recompilations"] - len(document["recompilations"])}
    lines = []
    for title, entries in lists.items():
        if entries:
            lines += ["", title, *(f"  {x}" for entry in entries[:MAX_LISTED] for x in entry)]
        if more := len(entries[MAX_LISTED:]) + forgotten.get(title, 0):
            lines.append(f"  and {more:,} more; --report lists them")
    return "".join(f"{printable(line)}\n" for line in lines)


def printable(text: str) -> str:
    """Escape control characters, so that a file name or source text cannot forge a line."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _cluster(cluster: Record) -> list[str]:
    region, compile_seconds = cluster["region"], cluster["compile_seconds"]
    launches = _counted(cluster["launches"], "launch", "launches")
    facts = [f"{_counted(cluster['ops'], 'op', 'ops')} on {cluster['device'] or 'no device'}"]
    if cluster["launches"]:
        facts.append(f"{launches} in {_duration(cluster['launch_seconds'])}")
    if compile_seconds or cluster["launches"]:
        facts.append(f"compiled in {_duration(compile_seconds)}" if compile_seconds else "cached")
    if cluster["speedup"] is not None:
        facts.append(f"speed-up {cluster['speedup']:.2f}x")
    if cluster["status"] != "in use":
        facts.append(cluster["status"])
    return [f"{_titled(region) if region else cluster['name']}: {', '.join(facts)}"]


def _bypassed(place: Record, refusals: list[Record]) -> list[str]:
    """A refused region that costs next to nothing, because what it holds is compiled."""
    first = refusals[place["refusals"][0]]
    inner = f"its time is in the {place['time_is_in']['kind']} at {_span(place['time_is_in'])}"
    obstacle = f"{place_of(first)} keeps only {_duration(place['seconds'])} around that in Python"
    return [f"{_titled(place['region'])}: needs no change, since {inner}; {obstacle}"]


def _refused(place: Record, document: Record, shown: set[int]) -> Iterator[str]:
    """A refused region with all its obstacles. Those that are `shown` already are only named."""
    indent = "  " if place["region"] else ""
    if place["region"]:
        heading = f"{_titled(place['region'])}: {_duration(place['seconds'])} as written"
        if library := place["library"]:
            heading += f", {_duration(library['seconds'])} of it {library['detail']}"
        yield heading + ("; the rest is compiled" if place["is_partly_compiled"] else "")
    for number in place["refusals"]:
        refusal = document["refusals"][number]
        yield f"{indent}{place_of(refusal)} {refusal['reason']}: {refusal['detail']}"
        if number not in shown:
            shown.add(number)
            if not refusal["is_on_every_path"]:
                yield f"{indent}  this matters only if its branch is taken often"
            yield from (indent + x for x in _source_and_advice(refusal))


def _other_time(account: Record) -> list[list[str]]:
    least = max(MIN_LISTED_SHARE * account["seconds"], MIN_LISTED_SECONDS)
    places = [x for x in account["places"] if x["part"] != "refused"]
    listed = [x for x in places if x["seconds"] >= least][: MAX_LISTED - 1]
    entries = [[_other_heading(x), *_source_and_advice(x)] for x in listed]
    parts = ("python", "libraries", "waiting", "overhead")
    rest = sum(account["parts"][x] for x in parts) - sum(x["seconds"] for x in listed)
    return [*entries, [f"and {_duration(rest)} in shorter stretches"]] if rest >= least else entries


def _other_heading(place: Record) -> str:
    where = _titled(place["region"]) if place["region"] else place["file"] and place_of(place)
    where = where or ("xla-launch" if place["part"] == "overhead" else "elsewhere")
    return f"{where}: {_duration(place['seconds'])}: {place['detail']}"


def _source_and_advice(record: Record) -> Iterator[str]:
    if source := record["source"]:
        yield f"  | {textwrap.shorten(source, MAX_SOURCE_COLUMNS, placeholder=' ...')}"
    if record["advice"]:
        yield f"  advice: {record['advice']}"


def _recompilation(recompilation: Record) -> list[str]:
    return [f"{_titled(recompilation['region'])}: {'; '.join(recompilation['changes'])}"]


def _titled(region: Record) -> str:
    return f"{_span(region)} {region['kind']}"


def _span(region: Record) -> str:
    first, last = region["first_line"], region["last_line"]
    return place_of({"file": region["file"], "line": first}) + (f"-{last}" if last > first else "")


def _counted(count: int, singular: str, plural: str) -> str:
    return f"{count:,} {singular if count == 1 else plural}"


def _duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.1 else f"{seconds * 1000:.1f} ms"
