"""The methods of a deque, whose items are those of a list from the position `head[0]` on."""

from __future__ import annotations

from typing import Any

from xla_launch.frontends.numpy.rules.definitions.intrinsics import require

# The items before the head are dropped once they are this many, and half of the list.
MIN_DROPPED = 16


def popleft(items: list[Any], head: list[int], maxlen: int | None) -> Any:
    first = head[0]
    item, first = items[first], first + 1
    if first >= MIN_DROPPED and 2 * first >= len(items):
        del items[:first]
        first = 0
    head[0] = first
    return item


def pop(items: list[Any], head: list[int], maxlen: int | None) -> Any:
    require(len(items) > head[0])
    return items.pop()


def append(items: list[Any], head: list[int], maxlen: int | None, item: Any) -> None:
    items.append(item)
    if maxlen is not None and len(items) - head[0] > maxlen:
        popleft(items, head, maxlen)


def appendleft(items: list[Any], head: list[int], maxlen: int | None, item: Any) -> None:
    if head[0] == 0:  # Room for as many again keeps the cost of each call constant.
        head[0] = len(items) // 2 + 1
        items[:0] = [item] * head[0]
    head[0] -= 1
    items[head[0]] = item
    if maxlen is not None and len(items) - head[0] > maxlen:
        items.pop()


def clear(items: list[Any], head: list[int], maxlen: int | None) -> None:
    items.clear()
    head[0] = 0
