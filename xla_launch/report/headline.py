"""The line that opens a report: the account of the run's time."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

NAMED_REFUSALS = 3
_WORDS = {
    "compiled": "compiled",
    "refused": "left in refusals",
    "python": "in other Python code",
    "libraries": "in libraries",
    "waiting": "waiting",
    "overhead": "in our overhead",
    "unmeasured": "not measured",
}
_LEFT_OUT_IF_ZERO = ("python", "waiting", "unmeasured")


def headline(account: Mapping[str, Any]) -> str:
    """Put an account into words. The parts are rounded so that they add up to the whole."""
    parts = _in_hundredths(account["parts"])
    notes = {
        "compiled": _saving(account),
        "refused": _costliest_refusals(account),
        "libraries": _imports(account, parts["libraries"]),
    }
    if account["is_sampled"]:
        shown = [name for name in _WORDS if parts[name] or name not in _LEFT_OUT_IF_ZERO]
    else:
        shown = ["compiled", "unmeasured"]
    phrases = [
        f"{parts[name] / 100:.2f} s {_WORDS[name]}" + (f" ({x})" if (x := notes.get(name)) else "")
        for name in shown
    ]
    return f"{sum(parts.values()) / 100:.2f} s in all: {', '.join(phrases)}"


def place_of(record: Mapping[str, Any]) -> str:
    """`file:line`, or only the file for a graph, whose file has no lines."""
    return f"{record['file']}:{record['line']}" if record["line"] else str(record["file"])


def _in_hundredths(parts: Mapping[str, float]) -> dict[str, int]:
    """Round down, and then up again where that lost the most."""
    rounded = {name: int(100 * seconds) for name, seconds in parts.items()}
    missing = round(100 * sum(parts.values())) - sum(rounded.values())
    for name in sorted(parts, key=lambda x: rounded[x] - 100 * parts[x])[:missing]:
        rounded[name] += 1
    return rounded


def _saving(account: Mapping[str, Any]) -> str:
    if (saved := account["saved_seconds"]) is None:
        return "saving not measured" if account["parts"]["compiled"] else ""
    return f"saving {saved:.2f} s" if saved >= 0 else f"losing {-saved:.2f} s"


def _costliest_refusals(account: Mapping[str, Any]) -> str:
    places = [x for x in account["places"] if x["part"] == "refused" and x["seconds"] >= 0.005]
    named = [f"{x['seconds']:.2f} s at {place_of(x)}" for x in places[:NAMED_REFUSALS]]
    if rest := places[NAMED_REFUSALS:]:
        named.append(f"{sum(x['seconds'] for x in rest):.2f} s in {len(rest)} more")
    return ", ".join(named)


def _imports(account: Mapping[str, Any], hundredths: int) -> str:
    seconds = min(account["import_seconds"], hundredths / 100)
    return f"{seconds:.2f} s importing" if seconds >= 0.005 else ""
