"""Reports that earlier releases wrote, which lack the fields that were added since."""

from __future__ import annotations

from typing import Any

from xla_launch.report.headline import headline

Record = dict[str, Any]


def with_current_fields(document: Record) -> Record:
    """Return the document with what it lacks derived from what it has. Nothing is taken away."""
    if "account" in document:
        return document
    sources, seconds = document["sources"], document["seconds"]
    refusals = [
        {"source": _source(sources, x), "is_on_every_path": True, **x} for x in document["refusals"]
    ]
    clusters = [
        {"status": "in use" if x["launches"] else "never launched", **x}
        for x in document["clusters"]
    ]
    compiled = min(sum(x["launch_seconds"] for x in clusters), seconds)
    parts = dict.fromkeys(("refused", "python", "libraries", "waiting", "overhead"), 0.0)
    account = {
        "seconds": seconds,
        "is_sampled": False,
        "parts": {"compiled": compiled, **parts, "unmeasured": seconds - compiled},
        "saved_seconds": None,
        "import_seconds": 0.0,
        "places": [_place(number, x) for number, x in enumerate(refusals)],
    }
    added = {"summary": headline(account), "account": account}
    return added | document | {"refusals": refusals, "clusters": clusters}


def _source(sources: Record, refusal: Record) -> str:
    lines, line = sources.get(refusal["file"], ()), refusal["line"]
    return str(lines[line - 1]).strip() if 0 < line <= len(lines) else ""


def _place(number: int, refusal: Record) -> Record:
    copied = {key: refusal[key] for key in ("seconds", "region", "file", "line", "source")}
    return copied | {
        "part": "refused",
        "detail": "",
        "advice": "",
        "refusals": [number],
        "library": None,
        "is_partly_compiled": False,
        "time_is_in": None,
    }
