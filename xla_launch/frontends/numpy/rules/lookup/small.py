"""The script's dicts and sets whose keys the guard knows. A dict's values stay in their slots."""

from __future__ import annotations

from collections.abc import Collection
from functools import partial
from itertools import islice
from types import NoneType
from typing import Any

from xla_launch.frontends.numpy.rules.access import iteration
from xla_launch.frontends.numpy.rules.lookup import keys
from xla_launch.frontends.numpy.rules.lookup.entries import ConstantKeys
from xla_launch.frontends.numpy.rules.lookup.prehashed import stand_in
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.values import STORAGE, HostValue, Value

MAX_SEARCHED = paths.MAX_OPTIONS
MAX_ITERATED = iteration.MAX_UNPACKED_ITEMS
# Tuples may be nested this deep in a key.
_MAX_DEPTH = 4


class KnownKeys(ConstantKeys):
    """A dict or a set whose keys the guard compares with those that it had."""

    def __init__(self, holder: HostValue) -> None:
        super().__init__(tuple(holder.sample))
        self._holder = holder

    def value(self, t: Trace, key: Any) -> Value:
        return paths.load(t, t.heap.slot("item", self._holder, stand_in(key)))


def known_keys(t: Trace, holder: HostValue, most: int) -> KnownKeys | None:
    """Guard the keys and their order, unless there are more than `most` or they keep changing."""
    if type(holder.sample) not in (dict, set, frozenset) or not _signature(most, holder.sample):
        return None
    signature = t.guards.read(_signature, HostValue(most), holder)
    if not t.guards.prefer_constant(t.guards.read(hash, signature)):
        return None
    t.guards.pin(signature)
    t.heap.use_list(holder, "length")
    return KnownKeys(holder)


def _signature(most: int, holder: Collection[Any]) -> tuple[Any, ...] | None:
    """What is equal only for containers with the same few keys. It compares in C alone."""
    own = [*islice(holder, most + 1)]
    parts = [*map(partial(_signature_of_key, _MAX_DEPTH), own)]
    return ("keys", *parts) if len(own) <= most and all(parts) else None


def _signature_of_key(depth: int, key: Any) -> tuple[Any, ...] | None:
    kind = type(key)
    if kind is str:
        return (str, key) if len(key) <= keys.MAX_KNOWN_LENGTH else None
    if kind is int:
        return (int, key) if key.bit_length() < 64 else None
    if kind in STORAGE or kind is NoneType:
        return (kind, repr(key)) if key == key and keys.kind_of(kind) else None
    if kind is tuple:
        if not depth or len(key) > keys.MAX_ITEMS:
            return None
        parts = [_signature_of_key(depth - 1, item) for item in key]
        return (tuple, *parts) if all(parts) else None
    return (kind, id(key)) if keys.kind_of(kind) in (int, str, object) else None
