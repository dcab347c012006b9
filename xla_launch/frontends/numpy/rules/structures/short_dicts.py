"""The script's own dicts, by constant keys, and as a whole if they are short.

Each entry is a slot, like a variable. Run-time keys and long dicts are left to `lookup`.
"""

from __future__ import annotations

from functools import partial
from typing import Any, TypeGuard

from xla_launch.frontends.numpy.rules.access import containers, iteration
from xla_launch.frontends.numpy.rules.numeric.operands import is_host
from xla_launch.frontends.numpy.rules.registry import method
from xla_launch.frontends.numpy.rules.structures import made_dicts
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.protocols import implements
from xla_launch.frontends.numpy.symbolic.values import HostValue, Value


class _Receiver(values.Compound):
    """A short dict, as the receiver of one of the methods below."""

    kind = dict

    def __init__(self, source: HostValue) -> None:
        self.source = source


def _is_short(source: HostValue) -> bool:
    """Whether to take its entries one by one. Many numbers are better read as a table."""
    entries = source.sample
    if len(entries) > made_dicts.MAX_ENTRIES or not all(type(x) in (str, int) for x in entries):
        return False
    are_numbers = all(type(x) in values.STORAGE for x in entries.values())
    return len(entries) <= iteration.MAX_SHORT_LIST or not are_numbers


def _is_constant(t: Trace, key: Value) -> TypeGuard[HostValue]:
    return is_host(key, str) or (is_host(key, int) and t.guards.prefer_constant(key))


@implements("contains", dict)
def _contains(t: Trace, source: HostValue, key: Value) -> Any:
    if not _is_constant(t, key):
        return NotImplemented
    return made_dicts.is_present(t, paths.load(t, containers.dict_slot(t, source, key)))


@implements("len", dict)
def _len(t: Trace, source: HostValue) -> Any:
    return HostValue(len(t.heap.keys(source))) if _is_short(source) else NotImplemented


@implements("bool", dict)
def _bool(t: Trace, source: HostValue) -> Any:
    return bool(t.heap.keys(source)) if _is_short(source) else NotImplemented


@implements("iter", dict)
def _iter(t: Trace, source: HostValue) -> Any:
    return made_dicts.iterate(t, source) if _is_short(source) else NotImplemented


@implements("attribute", dict)
def _attribute(t: Trace, source: HostValue, name: str) -> Any:
    is_covered = name in (*made_dicts.VIEW_TYPES, "copy", "update") and _is_short(source)
    return values.Method(_Receiver(source), name) if is_covered else NotImplemented


def _view(name: str, t: Trace, receiver: _Receiver, /) -> Value:
    return made_dicts.View(receiver.source, name)


for _name in made_dicts.VIEW_TYPES:
    method(_Receiver, _name)(partial(_view, _name))


@method(_Receiver, "copy")
def _copy(t: Trace, receiver: _Receiver, /) -> Value:
    return made_dicts.new(t, made_dicts.entries_of(t, receiver.source))


@method(_Receiver, "update", takes_gated=True)
def _update(t: Trace, receiver: _Receiver, other: Value | None = None, /, **named: Value) -> None:
    made_dicts.update(t, receiver.source, other, **named)
