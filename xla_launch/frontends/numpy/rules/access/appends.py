"""`list.append`. Each place that appends fills rows of hidden buffers, which the commit unpacks.

Effects collect their arguments in the same way.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import INT
from xla_launch.frontends.numpy.symbolic.frames import Slot
from xla_launch.frontends.numpy.symbolic.refusal import aliasing, too_large, unsupported_type
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, HostValue, TupleValue, Value
from xla_launch.frontends.numpy.symbolic.views import Strides
from xla_launch.ops.builder import Symbol

# What one launch of a loop may append at one place, and the limit for code that cannot be split.
CHUNK_BYTES, CHUNK_ROWS, MAX_BYTES = 1 << 22, 8192, 1 << 26
# Assumed for a loop whose number of iterations has no known bound.
GUESSED_REPETITIONS = 4096


@dataclass(frozen=True, eq=False)
class Column(Value):
    """One number or array from each row."""

    rows: values.Buffer
    # The type of a number, or None for an array with these strides.
    kind: type | None
    strides: Strides = None


class AppendSite(NamedTuple):
    """The appends made at one place."""

    rows_used: values.Buffer
    # The position of each row among all that the launch appends to the list.
    places: Column
    # The appended value, with columns in place of what varies.
    template: Value


@dataclass
class RowLog:
    """The values that a launch collects in order, from any number of places."""

    count: values.Buffer
    entries: list[AppendSite] = field(default_factory=list)


class AppendLog(NamedTuple):
    """Everything that a trace appends to one list."""

    target: HostValue
    rows: RowLog


def last_slot(t: Trace, target: HostValue) -> Slot:
    """The slot behind `target[-1]`, which follows the appends."""
    return t.heap.slot("last", target, -1)


def append(t: Trace, target: HostValue, value: Value) -> None:
    """Trace `target.append(value)`."""
    t.heap.use_list(target, "append")
    log = t.append_logs.setdefault(id(target.sample), AppendLog(target, RowLog(t.new_counter())))
    add_row(t, log.rows, value, t.repetitions())
    t.store(last_slot(t, target), value)


def add_row(
    t: Trace, log: RowLog, value: Value, repetitions: int | None, *, is_snapshot: bool = False
) -> None:
    """Collect the value on the current path. No variable refers to the arrays of a snapshot.

    There is room for `repetitions` rows in each call or launched iteration, or else for a guess.
    """
    capacity, count = _capacity(t, value, repetitions), t.new_counter()
    row = t.advance(count, 1)
    t.deopt_if(t.ints.less(capacity - 1, row))

    def column(x: Symbol, kind: type | None, strides: Strides = None) -> Column:
        # A path that does not append writes too, to the spare row at the end.
        rows = t.hidden_buffer(type_of(x.dtype, (capacity + 1, *x.shape)))
        starts = [t.ints.select(t.path.condition, row, capacity), *[0] * len(x.shape)]
        t.write(rows, t.g.update_slice(t.contents(rows), t.g.reshape(x, (1, *x.shape)), starts))
        return Column(rows, kind, strides)

    def template(part: Value, is_private: bool) -> Value:
        if isinstance(part, HostValue):
            return part
        if isinstance(part, values.Scalar):
            return column(part.symbol, part.kind)
        if isinstance(part, values.Gated) and (is_private or _is_immutable(part)):
            pairs = [
                (column(t.g.symbol(holds), bool), template(x, is_private))
                for holds, x in part.options
            ]
            return TupleValue(tuple(map(TupleValue, pairs)), values.Gated)
        if isinstance(part, values.Deferred) and (is_private or _is_immutable(part)):
            return replace(part, arguments=tuple(template(x, True) for x in part.arguments))
        if isinstance(part, TupleValue) and part.source:
            return part.source
        if isinstance(part, TupleValue) and (
            part.kind is not list or (part is value and part not in t.depths)
        ):
            items = tuple(template(x, is_private) for x in part.items)
            return replace(part, items=items, source=None)
        if isinstance(part, ArrayValue):
            if part.buffer.source and part.view.is_owner:
                return part.buffer.source
            if not is_private:
                _freeze(t, part)
            return column(t.contents(part.buffer), None, part.view.strides)
        raise unsupported_type(
            f"{values.describe(part)} is appended to a list",
            "append numbers or arrays, and build the objects after the loop",
        )

    places = column(t.g.cast(t.advance(log.count, 1), INT), int)
    log.entries.append(AppendSite(count, places, template(value, is_snapshot)))


def _is_immutable(value: Value) -> bool:
    """Whether it is a number or a string on every path. A string is made from snapshots."""
    return all(
        values.number_kind(x) or type(getattr(x, "sample", None)) is str
        for _, x in values.options_of(value)
    )


def _freeze(t: Trace, array: ArrayValue) -> None:
    """Forbid changes to an appended array, since the list gets a copy of it."""
    buffer, view = array.buffer, array.view
    if not view.is_owner or view.is_ragged or view.strides is None:
        raise aliasing(
            "a view is appended to a list", "append a copy, as in `rows.append(x[i].copy())`"
        )
    if buffer.depth != t.scope.depth or buffer.frozen:
        raise aliasing(
            "one array is appended to a list more than once",
            "append a copy, as in `rows.append(x.copy())`",
        )
    buffer.frozen = "an array is changed after it was appended to a list"


def _capacity(t: Trace, value: Value, rows: int | None) -> int:
    """How many rows one launch may append here. It limits the launched loop's trips to fit."""
    row_bytes = 8 + sum(
        x.buffer.type.nbytes if isinstance(x, ArrayValue) else 8 for x in values.parts(value)
    )
    rows = min(GUESSED_REPETITIONS, MAX_BYTES // row_bytes) if rows is None else max(rows, 1)
    if not 0 < rows * row_bytes <= MAX_BYTES:
        raise too_large(
            "one iteration appends or prints too much",
            "store the results in an array that is made before the loop",
        )
    if not any(scope.is_launched_loop for scope in t.scopes()):
        return rows
    trips = max(min(CHUNK_BYTES // (rows * row_bytes), CHUNK_ROWS // rows), 4)
    t.most_trips = min(t.most_trips, trips)
    return rows * trips
