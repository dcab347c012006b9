"""What a launch needs to know of a trace's tables. It keeps none of the traced objects alive."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from xla_launch.frontends.numpy.dispatch.transaction.outputs import Getter, LaunchOutputs, Results
from xla_launch.frontends.numpy.state.tables.layouts import Key, Layout
from xla_launch.frontends.numpy.state.tables.storage import Borrowed, Table, Tables
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.values import Buffer
from xla_launch.graph import TensorType
from xla_launch.ops.builder import Symbol


class Column(NamedTuple):
    """One buffer: its type, its place among the tables' arguments, and its result if written."""

    type: TensorType
    argument: int | None
    result: Getter | None


class RootPlan(NamedTuple):
    """Where the guard puts a root, and the argument that gives its handle, if that varies."""

    position: int
    derive: Callable[[Any], Any] | None
    argument: int | None


class TablePlan:
    """One table's columns and limits. It adds its placeholders to `parameters`.

    - `loaded`: the first row for new objects, which limits the script's if `is_limited`.
    - `views`: getters of functions that give the view in a row, or None if it has no such view.
    - `is_changed_in_place`: whether the region writes to the elements of its arrays.
    """

    def __init__(
        self, table: Table, outputs: LaunchOutputs, parameters: list[Symbol], is_needed: bool
    ) -> None:
        t, schema, key = table.tables.t, table.tables.schema, table.key

        def argument(symbol: Symbol | None) -> int | None:
            if symbol is None:
                return None
            parameters.append(symbol)
            return len(parameters) - 1

        def column(buffer: Buffer) -> Column:
            is_written = is_needed and buffer in t.scope.written
            result = outputs.array(t.contents(buffer)) if is_written else None
            return Column(buffer.type, argument(buffer.initial if self.loaded else None), result)

        def number(buffer: Buffer | None) -> Getter:
            return outputs.number(t.contents(buffer) if buffer else 0)

        self.key = key
        self.loaded, self.spare = schema.rows(key)
        self.is_limited = bool(table.cells or table.lengths or table.arrays or table.allocated)
        self.capacity, self.fixed_length = schema.capacity(key), schema.fixed_length(key)
        self.roots = [
            RootPlan(outputs.position_of(x.source), x.derive, argument(x.handle))
            for x in table.roots
        ]
        order = dict.fromkeys([*schema.attribute_order(key), *table.cells])
        self.cells: dict[str | None, tuple[Layout, list[Column]]] = {
            name: (table.layout(name), [*map(column, table.cells[name])])
            for name in order
            if name in table.cells
        }
        self.lengths = column(table.lengths) if table.lengths else None
        self.arrays = column(table.arrays) if table.arrays else None
        own = (x for _, columns in self.cells.values() for x in columns)
        self.columns = [*own, *filter(None, (self.lengths, self.arrays))]
        self.views = [_view_maker(t, outputs, x) for x in table.borrowed if is_needed]
        self.may_overflow = bool(table.overflowed)
        self.is_changed_in_place = table.arrays in t.heap.written
        self.allocated, self.overflowed = number(table.allocated), number(table.overflowed)


def _view_maker(t: Trace, outputs: LaunchOutputs, borrowed: Borrowed) -> Getter:
    view, source = borrowed.original.view, borrowed.original.buffer.source
    assert source
    owner, is_copy = outputs.host_value(source), outputs.array(t.contents(borrowed.is_copy))
    starts = {x: outputs.array(t.contents(column)) for x, column in borrowed.starts.items()}

    def get(results: Results) -> Callable[[int], Any]:
        array, flags = owner(results), is_copy(results)
        columns = {x: column(results) for x, column in starts.items()}
        return lambda row: view.of(array, lambda x: int(columns[x][row])) if flags[row] else None

    return get


def plan_tables(
    tables: Tables, outputs: LaunchOutputs, parameters: list[Symbol]
) -> dict[Key, TablePlan]:
    """Plan all tables. Only those whose objects the script may see afterwards have results."""
    needed = tables.reached_from(tables.kept)
    return {
        key: TablePlan(table, outputs, parameters, key in needed)
        for key, table in tables.by_key.items()
    }
