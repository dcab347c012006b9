"""`--check`: a commit is held back, Python runs the same code, and the two are compared."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from types import FrameType, MemberDescriptorType, MethodType
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.dispatch.frames import locals_of
from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit, CommitStep
from xla_launch.frontends.numpy.state.tables.layouts import is_plain_class
from xla_launch.runtime.policy.check import Comparison

_HOLDERS = {np.ndarray: "an array", memoryview: "the state of a random generator", list: "a list"}
_ABSENT = object()
_SEQUENCES: tuple[Any, ...] = list, tuple, deque
# These are compared by their values, as `==` or their bits have them.
_PLAIN = (np.generic, int, float, complex, str, bytes, set, frozenset, range, slice, memoryview)


class PendingCheck:
    """A commit that is never applied, but compared with what Python has done in its place."""

    def __init__(
        self, commit: Commit, frame: FrameType, judge: Callable[[Iterator[Comparison]], None]
    ) -> None:
        self._commit, self._frame, self._judge = commit, frame, judge
        self._returned: list[Any] = []
        self._lengths = {id(x[1]): len(x[1]) for x in commit.steps if x[0] is list.extend}

    def returned(self, value: Any) -> None:
        self._returned = [value]

    def compare(self) -> None:
        self._judge(_leaves(self._comparisons()))

    def _comparisons(self) -> Iterator[Comparison]:
        variables = locals_of(self._frame)
        for name, value in self._commit.locals.items():
            yield f"`{name}`", variables.get(name), value
        for value in self._returned:
            yield "the result", value, self._commit.value
        scratch = {*map(id, self._commit.scratch)}
        # By container and key, the last step that adds, assigns or removes that entry.
        entries: dict[tuple[int, Any], tuple[Any, list[Any]]] = {}
        for function, *arguments in _single_steps(self._commit.steps):
            holder = arguments[0] if arguments else None
            if id(holder) in scratch:  # Later steps read it.
                function(*arguments)
            elif function in (dict.__setitem__, dict.pop, set.remove, set.add):
                entries[id(holder), arguments[1]] = function, arguments
            else:
                yield from self._written(function, arguments)
        for function, arguments in entries.values():
            holder, key = arguments[:2]
            if function is dict.__setitem__:
                yield from self._written(function, arguments)
            else:
                yield f"`{key}` in a {type(holder).__name__}", key in holder, function is set.add

    def _written(self, function: Any, arguments: list[Any]) -> Iterator[Comparison]:
        """Yield the comparison for one step, if that stores something."""
        if function is operator.setitem or function is dict.__setitem__:
            holder, key, value = arguments
            yield _HOLDERS.get(type(holder), f"`{key}`"), _item(holder, key), value
        elif function is setattr:
            holder, name, value = arguments
            yield f"`.{name}`", getattr(holder, name, _ABSENT), value
        elif type(member := getattr(function, "__self__", None)) is MemberDescriptorType:
            holder, value = arguments
            yield f"`.{member.__name__}`", _in_slot(holder, member), value
        elif function is list.extend:
            holder, added = arguments
            yield "a list", holder[self._lengths[id(holder)] :], added


def _item(holder: Any, key: Any) -> Any:
    """Read an item that Python may not have stored, without a `defaultdict` adding it."""
    if isinstance(holder, dict):
        return dict.get(holder, key, _ABSENT)
    return _ABSENT if type(key) is int and key >= len(holder) else holder[key]


def _single_steps(steps: Iterable[CommitStep]) -> Iterator[CommitStep]:
    """Yield the steps, with those that make many writes taken apart."""
    for function, *arguments in steps:
        if function is dict.update:
            yield from ((dict.__setitem__, arguments[0], *entry) for entry in arguments[1])
        elif function is set.update:
            yield from ((set.add, arguments[0], item) for item in arguments[1])
        elif arguments and type(arguments[0]) is map:
            lazy: Any = arguments[0]
            each, *columns = lazy.__reduce__()[1]
            rows = zip(*columns, strict=False)
            yield from rows if each is operator.call else ((each, *row) for row in rows)
        else:
            yield function, *arguments


def _leaves(comparisons: Iterable[Comparison]) -> Iterator[Comparison]:
    """Take containers and instances apart, and also compare which of them are one object."""
    # Each mutable object by its `id`, with its counterpart. Holding them keeps the ids apart.
    twins: dict[int, tuple[Any, Any]] = {}
    for name, *first in comparisons:
        pairs = [tuple(first)]
        while pairs:
            plain, compiled = pairs.pop()
            kind = type(plain)
            if plain is compiled or kind is not type(compiled) or issubclass(kind, _PLAIN):
                yield name, plain, compiled
                continue
            if not issubclass(kind, tuple | MethodType):
                if seen := twins.get(id(plain)) or twins.get(id(compiled)):
                    yield (
                        f"what {name} is an alias of",
                        seen[0] is plain and seen[1] is compiled,
                        True,
                    )
                    continue
                twins[id(plain)] = twins[id(compiled)] = plain, compiled
            if issubclass(kind, np.ndarray):
                yield name, plain, compiled
                continue
            own, other = _contents(plain), _contents(compiled)
            yield name, len(own), len(other)
            pairs += zip(own, other, strict=False)


def _contents(x: Any) -> list[Any]:
    """Return what an object consists of, without running any of the script's code."""
    if isinstance(x, dict):
        return [*dict.items(x)]
    for kind in _SEQUENCES:
        if isinstance(x, kind):
            return [*kind.__iter__(x)]
    if isinstance(x, MethodType):
        return [x.__func__, x.__self__]
    if not is_plain_class(type(x)):  # A library's object may hold caches of its past use.
        return []
    members = (y for base in type(x).__mro__ for y in vars(base).values())
    slots = [_in_slot(x, y) for y in members if type(y) is MemberDescriptorType]
    return [*slots, *(sorted(vars(x).items()) if type(x).__dictoffset__ else ())]


def _in_slot(holder: object, slot: MemberDescriptorType) -> Any:
    try:
        return slot.__get__(holder)
    except AttributeError:
        return _ABSENT
