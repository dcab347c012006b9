"""The loops of the methods and operators of lists."""

from __future__ import annotations

from copy import copy
from typing import Any

from xla_launch.frontends.numpy.rules.definitions.intrinsics import matches


def nested(array: Any) -> list[Any]:
    return [row.tolist() for row in array]


def extend(target: list[Any], items: Any) -> None:
    for item in items:
        target.append(item)


def extend_often(target: list[Any], items: list[Any], times: int) -> None:
    for _ in range(times):
        target.extend(items)


def reverse(items: list[Any]) -> None:
    last = len(items) - 1
    for k in range(len(items) // 2):
        items[k], items[last - k] = items[last - k], items[k]


def find(items: Any, x: Any, first: int) -> int:
    """The position of the first item that matches, counted from `first`, or else -1."""
    found = -1
    for k, item in enumerate(items, first):
        if matches(item, x):
            found = k
            break
    return found


def count(items: Any, x: Any) -> int:
    total = 0
    for item in items:
        total += matches(item, x)
    return total


def are_equal(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    for x, y in zip(a, b, strict=False):  # noqa: SIM110
        if not matches(x, y):
            return False
    return True


def compared(test: Any, a: Any, b: Any) -> Any:
    for x, y in zip(a, b, strict=False):
        if not matches(x, y):
            return test(x, y)
    return test(len(a), len(b))


def exhaust(items: Any) -> None:
    for _ in items:
        pass


def copies(items: Any) -> list[Any]:
    return [copy(item) for item in items]
