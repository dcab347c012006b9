"""The attributes of instances in tables. An attribute is loaded only if the region uses it."""

from __future__ import annotations

from typing import Any

from xla_launch.frontends.numpy.rules.heap import items
from xla_launch.frontends.numpy.state.tables.references import InstanceRef, Reference
from xla_launch.frontends.numpy.state.tables.storage import Table
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.protocols import implements
from xla_launch.frontends.numpy.symbolic.values import UNBOUND, Value


def _survey(table: Table, name: str) -> None:
    if name not in table.cells:
        table.tables.survey.add_attribute(table.key, name)
        table.tables.check_survey()


@implements("field", InstanceRef)
def read(t: Trace, instance: Reference, name: Any) -> Value:
    """Return an attribute, or what an accessor takes out of a container."""
    _survey(table := instance.table, name)
    columns = [*map(t.contents, table.columns(name))]
    return (
        items.load(t, table.layout(name), columns, [instance.handle])
        if table.layout(name)
        else UNBOUND
    )


@implements("set_field", InstanceRef)
def write(t: Trace, instance: Reference, name: Any, value: Value) -> None:
    _survey(table := instance.table, name)
    (row,) = items.encode(t, table, name, [value])
    table.assigned[name] = None
    items.store(t, table.columns(name), [instance.handle], row, t.path.condition)
