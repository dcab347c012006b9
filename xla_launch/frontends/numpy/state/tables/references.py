"""The values that refer to a row of a table. Branches and loops carry them by their handles."""

from __future__ import annotations

from dataclasses import replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_launch.frontends.numpy.state.tables import layouts
from xla_launch.frontends.numpy.state.tables.accessors import CONTAINERS
from xla_launch.frontends.numpy.state.tables.storage import ArrayRows, Table, Tables
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.values import (
    ArrayValue,
    Compound,
    Deferred,
    HostValue,
    Scalar,
    Value,
)
from xla_launch.frontends.numpy.symbolic.views import View

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.transaction.outputs import Getter, Results
    from xla_launch.frontends.numpy.dispatch.transaction.rebuilding import Rebuilder
    from xla_launch.frontends.numpy.state.trace import Trace


class Reference(Compound):
    """An object in a table. This base class serves opaque ones, which can only be moved about."""

    def __init__(self, table: Table, handle: Index) -> None:
        # An array's fields are frozen.
        vars(self).update(table=table, handle=handle, kind=layouts.kind_of(table.key))

    table: Table
    handle: Index

    @property
    def inner(self) -> tuple[Value, ...]:
        return (self.table.tables.t.scalar(self.handle, int),)

    def with_inner(self, inner: tuple[Value, ...]) -> Compound:
        (handle,) = inner
        assert isinstance(handle, Scalar | HostValue)
        return to_row(self.table, handle.symbol if isinstance(handle, Scalar) else handle.sample)

    def is_like(self, other: Value) -> bool:
        return isinstance(other, Reference) and other.table is self.table

    def revived(self, t: Trace) -> Compound:
        return to_row(t.part(Tables).table(self.table.key), 0)

    def getter(self, rebuilder: Rebuilder) -> Getter:
        return _row_getter(rebuilder, self.table, self.handle)

    def maker(self, rebuilder: Rebuilder) -> Getter:
        self.table.tables.kept.add(key := self.table.key)
        return lambda results: lambda inner: results.made[Tables].object_at(key, *inner)


class ListRef(Reference):
    """A list whose length, or the positions at which it is used, may vary at run time."""

    kind = list


class ListCopy(ListRef):
    """A list that the script cannot reach, and whose items therefore stay as they are."""


class InstanceRef(Reference):
    """An instance that is in such a list, or is reached from one."""


class ContainerRef(Reference):
    """A dict or a set that is in such a list. `rules.lookup` has its rules."""


class ItemString(Reference):
    """A long string that is in such a list."""

    kind = str

    def recipe(self, t: Trace) -> Deferred:
        return Deferred(itemgetter(0), (self,), "")


class ArrayItem(ArrayValue, Reference):
    """An array that is in such a list, or is reached from one: the view of a whole row."""

    def __init__(self, table: Table, handle: Index) -> None:
        rows = table.array_rows()
        starts = (handle, *rows.view.starts[1:])
        first, *others = rows.view.axes[1:]
        if table.key.name.is_ragged:
            first = first._replace(
                length=table.tables.t.g.symbol(table.length_of(handle, first.size))
            )
        view = View(rows.view.frame, starts, (first, *others), table.key.name.strides)
        ArrayValue.__init__(self, rows, view)
        Reference.__init__(self, table, handle)


_CLASSES = {"list": ListRef, "instance": InstanceRef, "array": ArrayItem, "opaque": Reference}


def to_row(table: Table, handle: Index) -> Reference:
    """Return the reference to one of the table's objects."""
    sort, name = table.key
    if sort == "instance" and name in CONTAINERS:
        return (ItemString if name is str else ContainerRef)(table, handle)
    return _CLASSES[sort](table, handle)


def _row_getter(rebuilder: Rebuilder, table: Table, handle: Index) -> Getter:
    table.tables.kept.add(key := table.key)
    number = rebuilder.outputs.number(handle)
    return lambda results: results.made[Tables].object_at(key, number(results))


def view_getter(rebuilder: Rebuilder, array: ArrayValue) -> Getter:
    """Return the getter of a view of an array that is in a table."""
    assert isinstance(array.buffer, ArrayRows)
    (handle, view), part = _in_one_row(array.view), array.part
    owner = _row_getter(rebuilder, array.buffer.table, handle)
    numbers = {x: rebuilder.outputs.number(x) for x in view.symbols()}

    def get(results: Results) -> Any:
        shown = view.of(owner(results)[np.newaxis], lambda x: numbers[x](results))
        return getattr(shown, part) if part else shown

    return get


def _in_one_row(view: View) -> tuple[Index, View]:
    """Return the row that a view lies in, and the same view of a table that has only that row."""
    if view.base:
        handle, base = _in_one_row(view.base)
        return handle, replace(view, base=base)
    return view.starts[0], replace(view, frame=(1, *view.frame[1:]), starts=(0, *view.starts[1:]))
