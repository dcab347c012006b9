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
