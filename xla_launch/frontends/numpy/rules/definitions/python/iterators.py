"""The iterators whose items cannot be told from their positions, as generators."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def walked(items: list[Any]) -> Iterator[Any]:
    """Python's iterator over a list, for a loop that changes the list's length."""
    position = 0
    while position < len(items):
        yield items[position]
        position += 1


def mapped(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        yield function(item)


def starmapped(function: Any, items: Any) -> Iterator[Any]:
    for item in items:
        yield function(*item)


def filtered(wanted: bool, test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if bool(item if test is None else test(item)) == wanted:
            yield item


def taken_while(test: Any, items: Any) -> Iterator[Any]:
    for item in items:
        if not test(item):
            break
        yield item


def dropped_while(test: Any, items: Any) -> Iterator[Any]:
    is_dropping = True
    for item in items:
        is_dropping = is_dropping and bool(test(item))
        if not is_dropping:
            yield item


def compressed(pairs: Any) -> Iterator[Any]:
    for item, is_wanted in pairs:
        if is_wanted:
            yield item


def chained(iterables: Any) -> Iterator[Any]:
    for items in iterables:
        yield from items


def sliced(items: Any, start: int, stop: int, step: int) -> Iterator[Any]:
    """`islice`, which skips the first `start` items even if it then stops at once."""
    position, end = 0, max(start, stop)
    if end > 0:
        for item in items:
            if position >= start and (position - start) % step == 0:
                yield item
            position += 1
            if position >= end:
                break


def accumulated(function: Any, items: Any) -> Iterator[Any]:
    is_first = True
    for item in items:
        total: Any = item if is_first else function(total, item)  # noqa: F821
        is_first = False
        yield total


def accumulated_from(total: Any, function: Any, items: Any) -> Iterator[Any]:
    yield total
    for item in items:
        total = function(total, item)
        yield total


def paired(items: Any) -> Iterator[Any]:
    is_first = True
    previous: Any
    for item in items:
        if not is_first:
            yield previous, item  # noqa: F821
        previous, is_first = item, False
