"""Python's iterator over a list, for a loop that changes the list's length."""

from typing import Any


def items_while_any(items: Any) -> Any:
    position = 0
    while position < len(items):
        yield items[position]
        position += 1
