"""The functions that reduce an iterable to one value."""

from __future__ import annotations

from math import hypot
from typing import Any

from xla_launch.frontends.numpy.rules.definitions.intrinsics import add_term, corrected


def folded(function: Any, total: Any, items: Any) -> Any:
    for item in items:
        total = function(total, item)
    return total


def reduced(function: Any, items: Any) -> Any:
    """Without items the result has no value, which leaves the error to Python."""
    is_first = True
    for item in items:
        total: Any = item if is_first else function(total, item)  # noqa: F821
        is_first = False
    return total


def compensated_sum(total: Any, items: Any) -> Any:
    real = imag = 0.0
    for item in items:
        total, real, imag = add_term(total, real, imag, item)
    return corrected(total, real, imag)


def extreme(beats: Any, best: Any, best_key: Any, rest: Any) -> Any:
    """The first item whose key no later one beats. `rest` has pairs of an item and its key."""
    for item, key in rest:
        if beats(key, best_key):
            best, best_key = item, key
    return best


def extreme_of_all(beats: Any, key_of: Any, items: Any, *default: Any) -> Any:
    is_empty = True
    best_key: Any
    for item in items:
        key = item if key_of is None else key_of(item)
        if is_empty or beats(key, best_key):  # noqa: F821
            best, best_key, is_empty = item, key, False
    return default[0] if default and is_empty else best


def first(items: Any, *default: Any) -> Any:
    is_empty = True
    for item in items:
        found, is_empty = item, False
        break
    return default[0] if default and is_empty else found


def has_truth(wanted: bool, items: Any) -> bool:
    is_found = False
    for item in items:
        if bool(item) == wanted:
            is_found = True
            break
    return is_found


def distance(p: Any, q: Any) -> float:
    return hypot(*[float(a) - float(b) for a, b in zip(p, q, strict=True)])
