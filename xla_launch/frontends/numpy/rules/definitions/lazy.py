"""`enumerate` and `zip` of a generator, as generators that take its items in the same order.

The other arguments of `zip` come as two sequences of tuples: those before it, and those after.
"""

from typing import Any


def enumerated(generator: Any, start: Any) -> Any:
    for item in generator:
        yield start, item
        start += 1


def zipped_after_range(before: Any, generator: Any, after: Any) -> Any:
    """Nothing can change a range, so it is read late, and no item has to wait in a variable."""
    position = 0
    if len(before):
        for item in generator:
            if position >= len(after):
                return
            yield *before[position], item, *after[position]
            position += 1
            if position >= len(before):
                return


def zipped(before: Any, generator: Any, after: Any) -> Any:
    position = 0
    if len(before):
        leading = before[0]
        for item in generator:
            if position >= len(after):
                return
            yield *leading, item, *after[position]
            position += 1
            if position >= len(before):
                return
            leading = before[position]
