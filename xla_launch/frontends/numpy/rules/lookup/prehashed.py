"""Stand-ins for keys with enum members, whose own hash is Python code.

A commit must run none, or a signal handler or a thread could see it half done.
"""

from __future__ import annotations

import enum
import operator
from functools import lru_cache, partial
from typing import Any


class Prehashed:
    """Finds the entry for a key, by C functions alone. It must never become a key itself."""

    __slots__ = ("__eq__", "__hash__", "_key")

    def __init__(self, key: object) -> None:
        self._key = key
        self.__eq__ = partial(operator.eq, key)  # type: ignore[method-assign]
        self.__hash__ = partial(int, hash(key))  # type: ignore[method-assign]

    def __repr__(self) -> str:
        return repr(self._key)


def has_members(key: Any) -> bool:
    """Whether hashing the key calls the method of an enum."""
    if isinstance(key, tuple):
        return any(map(has_members, key))
    method: object = type(key).__hash__
    return method is enum.Enum.__hash__


# Traces tell a constant that is no number or string by its identity.
_shared = lru_cache(1024)(Prehashed)


def stand_in(key: Any) -> Any:
    """What a commit can look a constant key up by."""
    return _shared(key) if has_members(key) else key
