"""The dicts that a region makes, whose keys are constants."""

from __future__ import annotations

import ast
import enum
from collections.abc import Mapping
from functools import partial
from types import NoneType
from typing import Any, NoReturn

import numpy as np

from xla_launch.frontends.numpy.rules.access import containers, iteration
from xla_launch.frontends.numpy.rules.definitions import filling
from xla_launch.frontends.numpy.rules.numeric import comparisons, operators
from xla_launch.frontends.numpy.rules.numeric.operands import is_host, truth
from xla_launch.frontends.numpy.rules.registry import function, method
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.structures import Fields, FixedDict, may_be_unbound
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.protocols import implements
from xla_launch.frontends.numpy.symbolic.refusal import (
    too_large,
    unstable_type,
    unsupported_type,
    would_raise,
)
from xla_launch.frontends.numpy.symbolic.values import (
    NONE,
    UNBOUND,
    Compound,
    HostValue,
    IterableValue,
    TupleValue,
    Value,
)

MAX_ENTRIES = iteration.MAX_UNPACKED_ITEMS
_NOT_CONSTANT = object()
VIEW_TYPES = {name: type(getattr({}, name)()) for name in ("keys", "values", "items")}


def _constant(t: Trace, key: Value) -> Any:
    """Return the object behind a key, if it is the same in every launch and runs no user's code."""
    if isinstance(key, TupleValue) and key.kind is tuple:
        items = tuple(_constant(t, item) for item in key.items)
        return _NOT_CONSTANT if any(item is _NOT_CONSTANT for item in items) else items
    if not isinstance(key, HostValue):
        return _NOT_CONSTANT
    kind = type(key.sample)
    if kind in (int, bool) or issubclass(kind, np.integer):
        return key.sample if t.guards.prefer_constant(key) else _NOT_CONSTANT
    if kind in (str, NoneType) or (kind in (float, np.float64) and key.sample == key.sample):
        return t.guards.pin(key)
    is_member = isinstance(kind, enum.EnumType) and kind.__hash__.__module__ == "enum"
    if kind is type or (is_member and kind.__eq__ is object.__eq__):
        return t.guards.require_identity(key).sample
    return _NOT_CONSTANT


def key_value(key: object) -> Value:
    return TupleValue(tuple(map(key_value, key))) if type(key) is tuple else HostValue(key)


def entries_of(t: Trace, mapping: Value) -> Fields:
    """Return all the entries of a short dict, which must be the same on every path."""
    if isinstance(mapping, FixedDict):
        entries = mapping.entries(t)
    elif is_host(mapping, dict) and len(mapping.sample) <= MAX_ENTRIES:
        if not all(type(key) in (str, int) for key in mapping.sample):
            raise unsupported_type(
                "a dict is copied whose keys are not strings or ints", "use it without a copy"
            )
        keys = t.heap.keys(mapping)
        entries = {key: paths.load(t, t.heap.slot("item", mapping, key)) for key in keys}
    else:
        raise unsupported_type(
            f"{values.describe(mapping)} is unpacked or copied as a dict",
            f"use a dict of at most {MAX_ENTRIES} entries",
        )
    if any(map(may_be_unbound, entries.values())):
        raise unstable_type(
            "the keys of a dict depend on the branch taken", "give it all its keys where it is made"
        )
    return entries


def new(t: Trace, entries: Mapping[Any, Value] | None = None) -> FixedDict:
    return FixedDict(t, dict, entries or {})


def _cases(t: Trace, source: FixedDict, key: Value) -> list[tuple[Condition, Any]]:
    """Return the keys that this one may equal, each with its condition, and last the other case."""
    if (constant := _constant(t, key)) is not _NOT_CONSTANT:
        return [(True, constant)]
    if not all(_is_hashable(part) for part in values.parts(key)):
        raise unsupported_type(
            f"{values.describe(key)} is the key of a dict", "use numbers, strings or tuples as keys"
        )
    found = [(comparisons.matches(t, key, key_value(x), 0), x) for x in source.fields]
    return [*found, (t.g.negate(t.g.any_of(holds for holds, _ in found)), _NOT_CONSTANT)]


def _is_hashable(part: Value) -> bool:
    """Whether `==` alone tells which entry it finds."""
    kind = comparisons.type_of(part)
    is_plain = kind in (str, tuple, NoneType) or isinstance(kind, enum.EnumType)
    return bool(is_plain or values.number_kind(part) or isinstance(part, values.Gated))


def _find(t: Trace, source: FixedDict, key: Value) -> Value:
    def find(option: Value) -> Value:
        cases = _cases(t, source, option)
        return paths.choose(
            t, [(c, UNBOUND if x is _NOT_CONSTANT else source.read(t, x)) for c, x in cases]
        )

    return paths.distribute(t, find, key)


@implements("getitem", FixedDict)
def _getitem(t: Trace, source: FixedDict, key: Value) -> Value:
    return paths.require_bound(t, _find(t, source, key), "the key")


@implements("setitem", FixedDict)
def put(t: Trace, target: FixedDict, key: Value, value: Value) -> None:
    """Trace `target[key] = value`."""

    def write(constant: object) -> None:
        if constant is _NOT_CONSTANT:
            _refuse_run_time_key()
        if constant not in target.fields and len(target.fields) >= MAX_ENTRIES:
            raise too_large(
                f"a dict that is made here gets more than {MAX_ENTRIES} entries",
                "make it before the loop, or use an array",
            )
        target.write(t, constant, value)

    def put_at(option: Value) -> None:
        paths.fork(t, [(c, partial(write, x)) for c, x in _cases(t, target, option)])

    paths.distribute(t, put_at, key)


def _refuse_run_time_key() -> NoReturn:
    raise unsupported_type(
        "a dict that is made here gains or loses a key that depends on the data",
        "give it all its keys where it is made",
    )


@implements("contains", FixedDict)
def _contains(t: Trace, source: FixedDict, key: Value) -> Condition:
    return is_present(t, _find(t, source, key))


def is_present(t: Trace, value: Value) -> Condition:
    return t.g.negate(t.g.any_of(c for c, x in values.options_of(value) if x is UNBOUND))


@implements("len", FixedDict)
def _len(t: Trace, source: FixedDict) -> Value:
    count: Any = 0
    for value in source.entries(t).values():
        count = t.ints.add(count, t.ints.select(is_present(t, value), 1, 0))
    return t.scalar(count, int)


@implements("bool", FixedDict)
def _bool(t: Trace, source: FixedDict) -> Condition:
    return t.g.any_of(is_present(t, value) for value in source.entries(t).values())


@method(FixedDict, "get", takes_gated=True)
def _get(t: Trace, source: FixedDict, key: Value, default: Value = NONE, /) -> Value:
    return paths.replacing(t, _find(t, source, key), UNBOUND, default)


@method(FixedDict, "setdefault", takes_gated=True)
def _setdefault(t: Trace, target: FixedDict, key: Value, default: Value = NONE, /) -> Value:
    add = partial(put, t, target, key, default)
    paths.branch(t, _contains(t, target, key), lambda: None, add)
    return _getitem(t, target, key)


@implements("delitem", FixedDict)
@method(FixedDict, "pop", takes_gated=True)
def _pop(t: Trace, target: FixedDict, key: Value, default: Value = UNBOUND, /) -> Value:
    if (constant := _constant(t, key)) is _NOT_CONSTANT:
        _refuse_run_time_key()
    if (found := target.read(t, constant)) is not UNBOUND:
        target.remove(t, constant)
    return paths.require_bound(t, paths.replacing(t, found, UNBOUND, default), "the key")


@method(FixedDict, "clear")
def _clear(t: Trace, target: FixedDict, /) -> None:
    target.replace(t, {})


@method(FixedDict, "update", takes_gated=True)
def update(t: Trace, target: Value, other: Value | None = None, /, **named: Value) -> None:
    """The rule for `dict.update`."""

    def add_from(source: Value) -> None:
        kind = comparisons.type_of(source)
        if kind is None or hasattr(kind, "keys") or hasattr(kind, "__getattr__"):
            merge(t, target, source)
        elif isinstance(source, TupleValue):
            for pair in source.items:
                if len(items := iteration.unpack(t, pair)) != 2:
                    raise would_raise("an entry of a dict is not a pair")
                containers.put(t, target, *items)
        else:
            t.call(HostValue(filling.update), [target, source], {})

    if other is not None:
        paths.distribute(t, add_from, other)
    for key, value in named.items():
        containers.put(t, target, HostValue(key), value)


def merge(t: Trace, target: Value, source: Value) -> None:
    """Add the entries of another dict, as `**` does."""
    for key, value in entries_of(t, source).items():
        containers.put(t, target, key_value(key), value)


@function(dict, takes_gated=True)
def _dict(t: Trace, other: Value | None = None, /, **named: Value) -> Value:
    update(t, made := new(t), other, **named)
    return made


@method(FixedDict, "copy")
def _copy(t: Trace, source: FixedDict, /) -> Value:
    return new(t, source.entries(t))


@implements("operator", FixedDict)
def _union(t: Trace, _: FixedDict, symbol: object, *operands: Value) -> Any:
    if symbol is not ast.BitOr or not all(comparisons.type_of(x) is dict for x in operands):
        return NotImplemented
    merge(t, made := new(t, entries_of(t, operands[0])), operands[1])
    return made


@implements("in_place", FixedDict)
def _in_place(t: Trace, target: FixedDict, symbol: object, operand: Value) -> Any:
    if symbol is not ast.BitOr:
        return NotImplemented
    update(t, target, operand)
    return target


class View(Compound):
    """The result of `keys()`, `values()` or `items()`, whichever `name` says."""

    def __init__(self, source: Value, name: str) -> None:
        self.source, self.name, self.kind = source, name, VIEW_TYPES[name]

    def outlive(self, t: Trace) -> None:
        raise unsupported_type(
            f"the `{self.name}()` of a dict are kept for later", "keep the dict itself"
        )


def _view(name: str, t: Trace, source: FixedDict, /) -> Value:
    return View(source, name)


for _name in VIEW_TYPES:
    method(FixedDict, _name)(partial(_view, _name))


@implements("iter", FixedDict, View)
def iterate(t: Trace, value: Value) -> IterableValue:
    """Return what a loop gets from a short dict, or from a view of one."""
    source, name = (value.source, value.name) if isinstance(value, View) else (value, "keys")
    keys = list(entries_of(t, source))
    if isinstance(source, FixedDict):
        source.shared.iterated.append(source)

    def item(key: object) -> Value:
        if name == "keys":
            return key_value(key)
        entry = containers.get(t, source, key_value(key))  # Late, since the loop may assign it.
        return entry if name == "values" else TupleValue((key_value(key), entry))

    def at(k: Index) -> Value:
        return item(keys[k]) if isinstance(k, int) else iteration.pick(t, (*map(item, keys),), k)

    return IterableValue(len(keys), at, indexable=False)


@implements("len", View)
def _len_of_view(t: Trace, view: View) -> Value:
    return HostValue(len(entries_of(t, view.source)))


@implements("contains", View)
def _in_view(t: Trace, view: View, item: Value) -> Condition:
    if view.name == "keys":
        return truth(t, operators.apply(t, ast.In, item, view.source))
    return t.g.any_of(comparisons.matches(t, item, x, 0) for x in iteration.unpack(t, view))
