"""Making and changing sets. `dicts` has the rules that read them."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import partial
from typing import Any

from xla_launch.frontends.numpy.rules.definitions import filling
from xla_launch.frontends.numpy.rules.lookup import dicts, keys
from xla_launch.frontends.numpy.rules.lookup.tables import made
from xla_launch.frontends.numpy.rules.lookup.tables.made import MadeTable
from xla_launch.frontends.numpy.rules.registry import function
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.tables.references import ContainerRef
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.protocols import implements
from xla_launch.frontends.numpy.symbolic.values import Compound, HostValue, Value

# Python makes a display of this many constants from a frozenset, whose order may differ.
_LEAST_FOLDED_ITEMS = 3
_SETS = (set, MadeTable, ContainerRef)


class Display(Compound):
    """A set such as `{1, 2}`, while it is only searched. Any other use makes it a table."""

    kind = set

    def __init__(self, site: Hashable, items: Sequence[Value]) -> None:
        self.site, self.items = site, items

    def outlive(self, t: Trace) -> None:
        made.restart_as_table(t, self.site)

    def recipe(self, t: Trace) -> Any:
        self.outlive(t)

    def freeze(self, t: Trace, reason: str) -> None:
        self.outlive(t)


def display(t: Trace, items: Sequence[Value]) -> Value:
    """Trace `{a, b, ...}`."""
    if not made.is_table(t, site := made.next_site(t)):
        for item in items:
            keys.require_hashable(t, item)
        return Display(site, items)
    result = made.make(t, site, set)
    for item in items:
        result.put(t, item, None)
    are_constants = all(isinstance(x, HostValue | values.TupleValue) for x in items)
    result.storage.has_known_order = len(items) < _LEAST_FOLDED_ITEMS or not are_constants
    return result


@implements("contains", Display)
def _in_display(t: Trace, source: Display, item: Value) -> Condition:
    keys.require_hashable(t, item)
    constants = [keys.constant(t, own) for own in source.items]
    if any(constant is keys.VARYING for constant in constants):
        source.outlive(t)
    return t.g.any_of(keys.equals(t, item, constant) for constant in constants)


def _use_as_table(t: Trace, source: Display, *_: object) -> None:
    source.outlive(t)


for _operation in ("attribute", "len", "bool", "iter"):
    implements(_operation, Display)(_use_as_table)


@function(set)
def new(t: Trace, iterable: Value | None = None, /) -> Value:
    """The rule for `set`."""
    result = made.make(t, made.next_site(t), set)
    if iterable is not None:
        t.call(HostValue(filling.add), [result, iterable], {})
        result.storage.has_known_order = dicts.is_taken_one_by_one(iterable)
    return result


@dicts.methods("add", *_SETS)
def _add(t: Trace, container: Value, item: Value, /) -> None:
    dicts.table_of(t, container).put(t, item, None)


@dicts.methods("remove", *_SETS)
def _remove(t: Trace, container: Value, item: Value, /) -> None:
    table = dicts.table_of(t, container)
    t.deopt_if(t.g.negate(table.find(t, item).is_present), "the item is missing")
    table.remove(t, item)


@dicts.methods("discard", *_SETS)
def _discard(t: Trace, container: Value, item: Value, /) -> None:
    table = dicts.table_of(t, container)
    paths.branch(t, table.find(t, item).is_present, partial(table.remove, t, item), lambda: None)
