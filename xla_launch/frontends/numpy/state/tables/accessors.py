"""Dicts, sets and long strings that are items. A table holds each as an instance.

In place of the name of an attribute, such a table has an accessor, which takes one thing out of
each object: the value for a key, say, or a list of all its keys.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

CONTAINERS = (dict, defaultdict, Counter, set, frozenset, str)


class Accessor:
    """One column of a table of containers. Those of one class and argument are equal."""

    def __init__(self, argument: Any = None) -> None:
        self.argument = argument

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self) -> int:
        return hash((type(self), self.argument))

    def read(self, containers: Sequence[Any]) -> list[Any]:
        """Return what the column holds for each."""
        raise NotImplementedError

    def validation(self, containers: Sequence[Any], found: Sequence[Any]) -> Iterable[bool]:
        """Return the lazy check that `read` would still find the same."""
        return ()

    def assignments(self, containers: Sequence[Any], new: Sequence[Any]) -> Iterator[Any]:
        """Return the lazy stores of the column's new values."""
        raise NotImplementedError

    def write_back(self, containers: Sequence[Any], found: Sequence[Any]) -> Iterator[Any] | None:
        """Return the lazy stores that follow once the commit has changed the lists in `found`."""
        return None
