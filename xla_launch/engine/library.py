"""The functions that a context knows by name."""

from __future__ import annotations

import threading
from typing import NamedTuple

from xla_launch.graph import Function, GraphError
from xla_launch.ops.tensorflow.base import SIGNATURES, registered_name


class _Entry(NamedTuple):
    function: Function
    gradient: Function | None
    references: int


class FunctionLibrary:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}
        self._lock = threading.Lock()

    def add(self, function: Function, gradient: Function | None) -> None:
        if registered_name(name := function.name) in SIGNATURES:
            raise GraphError(f"a function cannot be named {name!r}, as an op is")
        with self._lock:
            old = self._entries.get(name) or _Entry(function, gradient, 0)
            pairs = ((old.function, function), (old.gradient, gradient))
            if any((a and a.fingerprint) != (b and b.fingerprint) for a, b in pairs):
                raise GraphError(f"the context has a different function named {name!r}")
            self._entries[name] = old._replace(references=old.references + 1)

    def remove(self, name: str) -> None:
        with self._lock:
            old = self.find(name)
            self._entries[name] = old._replace(references=old.references - 1)
            if old.references == 1:
                del self._entries[name]

    def find(self, name: str) -> _Entry:
        if (entry := self._entries.get(name)) is None:
            raise GraphError(f"the context has no function named {name!r}")
        return entry

    def names(self) -> list[str]:
        return sorted(self._entries)
