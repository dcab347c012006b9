"""Filling a list or a dict from any iterable, one item at a time as Python does."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any


def extend(items: list[Any], source: Iterable[Any]) -> None:
    for item in source:
        items.append(item)


def update(entries: dict[Any, Any], pairs: Iterable[Any]) -> None:
    for key, value in pairs:
        entries[key] = value


def assign(entries: dict[Any, Any], keys: Iterable[Any], value: Any) -> None:
    for key in keys:
        entries[key] = value


def merge(entries: dict[Any, Any], other: dict[Any, Any]) -> None:
    for key, value in other.items():
        entries[key] = value


def count(counts: dict[Any, int], keys: Iterable[Any]) -> None:
    for key in keys:
        counts[key] = counts.get(key, 0) + 1


def add(items: set[Any], source: Iterable[Any]) -> None:
    for item in source:
        items.add(item)
