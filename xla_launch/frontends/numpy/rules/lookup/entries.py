"""What the rules for dicts and sets need of a container, however it is held."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from xla_launch.frontends.numpy.rules.access import iteration
from xla_launch.frontends.numpy.rules.lookup import keys, strings
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.values import (
    UNBOUND,
    IterableValue,
    TupleValue,
    Value,
    options_of,
)

Part = Literal["keys", "values", "items"]


class Found(NamedTuple):
    """Whether a key is present, and how to read its value on a path where it is."""

    is_present: Condition
    read: Callable[[], Value]


class Entries:
    """The entries of a dict or a set."""

    def size(self, t: Trace) -> Index:
        raise NotImplementedError

    def find(self, t: Trace, key: Value) -> Found:
        raise NotImplementedError

    def iterate(self, t: Trace, part: Part) -> IterableValue:
        raise NotImplementedError

    def get(self, t: Trace, key: Value) -> Value:
        """The key's value. If it has none, Python raises the error."""
        found = self.find(t, key)
        t.deopt_if(t.g.negate(found.is_present), "the key is missing")
        return found.read()


class Changeable(Entries):
    """Entries that can be assigned by a run-time key."""

    def factory(self, t: Trace) -> Value:
        """The `default_factory` of a `defaultdict`."""
        raise NotImplementedError

    def put(self, t: Trace, key: Value, value: Value | None) -> None:
        """Trace `d[key] = value`, or with None `s.add(key)`."""
        raise NotImplementedError

    def setdefault(self, t: Trace, key: Value, default: Callable[[], Value]) -> Value:
        """Return the key's value, after adding an entry if it has none."""
        raise NotImplementedError

    def remove(self, t: Trace, key: Value) -> None:
        """Remove the key, which is present on the current path."""
        raise NotImplementedError


def is_present(t: Trace, value: Value) -> Condition:
    """The condition that an entry which may be `UNBOUND` is not."""
    return t.g.negate(t.g.any_of(holds for holds, x in options_of(value) if x is UNBOUND))


class ConstantKeys(Entries):
    """Entries that are searched by comparing a key with each of theirs, which are constants."""

    def __init__(self, own: Sequence[Any]) -> None:
        self.own = own

    def value(self, t: Trace, key: Any) -> Value:
        """The value for one of the keys, which is `UNBOUND` where the entry does not exist."""
        raise NotImplementedError

    def size(self, t: Trace) -> Index:
        return len(self.own)

    def cases(self, t: Trace, key: Value) -> list[tuple[Condition, Any]]:
        """The keys that this one may equal, each with its condition."""
        keys.require_hashable(t, key)
        cases = [(keys.equals(t, key, own), own) for own in self.own]
        return [case for case in cases if case[0] is not False]

    def find(self, t: Trace, key: Value) -> Found:
        cases = self.cases(t, key)
        return Found(t.g.any_of(holds for holds, _ in cases), lambda: self.choose(t, cases))

    def choose(self, t: Trace, cases: Sequence[tuple[Condition, Any]]) -> Value:
        options = [(holds, self.value(t, own)) for holds, own in cases]
        return paths.require_bound(t, paths.choose(t, strings.made_alike(t, options)), "the key")

    def iterate(self, t: Trace, part: Part) -> IterableValue:
        def item(key: object) -> Value:
            if part == "keys":
                return keys.value_of(key)
            value = self.value(t, key)  # Read late, since the loop may assign it.
            return value if part == "values" else TupleValue((keys.value_of(key), value))

        def item_at(k: Index) -> Value:
            if isinstance(k, int):
                return item(self.own[k])
            return iteration.pick(t, tuple(map(item, self.own)), k)

        return IterableValue(len(self.own), item_at, indexable=False)
