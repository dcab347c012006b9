"""Materialisation: making the objects that Python would have made, from a launch's results."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from types import MethodType
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.dispatch.transaction.outputs import Getter, LaunchOutputs, Results
from xla_launch.frontends.numpy.rules.access.appends import Column, RowLog
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.refusal import aliasing, unsupported_type
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, Buffer, HostValue, Value
from xla_launch.frontends.numpy.symbolic.views import View, is_row_major, memory_order
from xla_launch.ops.calls.layouts import Layout, with_layout

# In place of an object, for a variable that the launch leaves as it is.
UNCHANGED = object()

# Gives the objects for some of the rows that one place has filled, by their positions.
_Rows = Callable[[Results, np.ndarray], Sequence[Any]]


class Rebuilder:
    """Turns abstract values into getters, which build the real objects after each launch.

    Types, memory order and aliases come out as they would in Python.
    """

    def __init__(self, t: Trace, outputs: LaunchOutputs) -> None:
        self.t = t
        self.outputs = outputs
        self._getters: dict[object, Getter] = {}

    def getter(self, value: Value | Buffer) -> Getter:
        """Return the value's getter, and add the outputs that it needs to the launch."""
        if value not in self._getters:
            get = self._owner(value) if isinstance(value, Buffer) else self._getter(value)
            # An array that owns its buffer is the buffer's object, which is already built once.
            is_view = isinstance(value, ArrayValue) and not value.view.is_owner
            has_identity = isinstance(
                value,
                Buffer | values.TupleValue | values.Selection | values.Deferred | values.Compound,
            )
            self._getters[value] = _once(get) if is_view or has_identity else get
        return self._getters[value]

    def shared(self, key: object, plan: Callable[[], Getter]) -> Getter:
        """Return the getter that `plan` makes on this key's first use. It builds once a launch."""
        if key not in self._getters:
            self._getters[key] = _once(plan())
        return self._getters[key]

    def _getter(self, value: Value) -> Getter:
        outputs = self.outputs
        match value:
            case values.Marker():
                return lambda results: UNCHANGED
            case HostValue():
                return outputs.host_value(value)
            case values.Scalar(symbol=symbol, kind=kind):
                return self._or_original(kind, _applied(kind, outputs.number(symbol)))
            case ArrayValue():
                return self._array(value)
            case values.Selection(symbol=data, mask=mask):
                return _applied(np.ndarray.__getitem__, outputs.array(data), outputs.array(mask))
            case values.Gated():
                options = [(outputs.number(c), self.getter(option)) for c, option in value.options]
                return lambda results: next(x for holds, x in options if holds(results))(results)
            case values.TupleValue(source=source) if source:
                return outputs.host_value(source)
            case values.TupleValue(kind=kind):
                items, make = list(map(self.getter, value.items)), values.constructor(kind)
                return self._or_original(kind, lambda results: make([x(results) for x in items]))
            case values.Deferred(build=build):
                arguments = list(map(self.getter, value.arguments))
                return lambda results: _quietly(build, [x(results) for x in arguments])
            case values.Compound():
                return value.getter(self)
            case values.SliceValue():
                return _applied(slice, *map(self.getter, (value.start, value.stop, value.step)))
            case values.Method(function=str(name)):
                return _applied(getattr, *map(self.getter, (value.receiver, HostValue(name))))
            case values.Method(function=Value() as function):
                return _applied(MethodType, self.getter(function), self.getter(value.receiver))
        raise unsupported_type(
            f"{values.describe(value)} is still needed after the compiled code",
            "move the loop into a function, so that its variables end with it",
        )

    def _originals(self, kind: type) -> list[Getter]:
        """Return getters for the script's objects of this type that went into a phi."""
        merged = self.t.merged_objects
        return [self.outputs.host_value(x) for x in merged if type(x.sample) is kind]

    def _or_original(self, kind: type, get: Getter) -> Getter:
        """Make a sentinel such as `np.nan` come back as itself, for `is` and `in` to find."""
        if not (originals := self._originals(kind)):
            return get
        return lambda results: _original(get(results), [x(results) for x in originals])

    def _array(self, array: ArrayValue) -> Getter:
        owner = self.getter(array.buffer)
        view, part = array.view, array.part
        if view.is_owner:
            return owner
        numbers = {x: self.outputs.number(x) for x in view.symbols()}

        def get(results: Results) -> np.ndarray:
            shown = view.of(owner(results), lambda x: numbers[x](results))
            return getattr(shown, part) if part else shown

        return get

    def _owner(self, buffer: Buffer) -> Getter:
        """Return the getter of the array that owns the buffer, without any padding."""
        if buffer.source:
            return self.outputs.host_value(buffer.source)
        contents = self.outputs.array(self.t.contents(buffer))
        copy = _copier(buffer.view)
        if buffer.owns_memory is False and buffer.view.strides and not buffer.view.is_ragged:
            layout = Layout(buffer.type.dtype, buffer.view.strides)  # It may have gaps.
            return _applied(lambda x: with_layout(x.copy(), layout, {}), contents)
        if not buffer.view.is_ragged:
            return _applied(copy, contents)
        sizes = [self.outputs.number(axis.length or axis.size) for axis in buffer.view.axes]
        return lambda results: copy(contents(results)[*(slice(size(results)) for size in sizes)])

    def appended(self, log: RowLog) -> Getter:
        """Return the getter of the values that the launch collects, in their order."""
        number, contents = self.outputs.number, self.t.contents
        if len(log.entries) == 1:
            count, rows = number(contents(log.entries[0][0])), self._rows(log.entries[0].template)
            return lambda results: list(rows(results, np.arange(count(results))))
        total = number(contents(log.count))
        entries = [
            (number(contents(count)), self._rows(places), self._rows(template))
            for count, places, template in log.entries
        ]

        def get(results: Results) -> list[Any]:
            items = [None] * total(results)
            for count, places, rows in entries:
                used = np.arange(count(results))
                for place, item in zip(places(results, used), rows(results, used), strict=True):
                    items[place] = item
            return items

        return get

    def _rows(self, template: Value) -> _Rows:
        """Return what builds the objects that one place has added, from their template."""
        if isinstance(template, Column):
            return self._column(template)
        if isinstance(template, values.Deferred):
            build, arguments = template.build, self._rows(values.TupleValue(template.arguments))
            return lambda results, used: _quietly(list, map(build, arguments(results, used)))
        if not isinstance(template, values.TupleValue):
            get = self.getter(template)
            return lambda results, used: [get(results)] * len(used)
        if template.kind is values.Gated:
            return self._gated_rows(template)
        if not (columns := list(map(self._rows, template.items))):
            make = values.constructor(template.kind)
            return lambda results, used: [make(()) for _ in used]
        join = values.constructor(template.kind)
        return lambda results, used: [
            *map(join, zip(*(rows(results, used) for rows in columns), strict=True))
        ]

    def _column(self, column: Column) -> _Rows:
        table, kind = self.outputs.array(self.t.contents(column.rows)), column.kind
        if kind is None:
            copy = _copier(View.whole(column.rows.type.shape[1:], column.strides))
            return lambda results, used: [copy(table(results)[i, ...]) for i in used.tolist()]
        unpack: Any = np.ndarray.tolist if kind in values.PYTHON_NUMBERS else list
        if not (originals := self._originals(kind)):
            return lambda results, used: unpack(table(results)[used])

        def with_originals(results: Results, used: np.ndarray) -> list[Any]:
            rows, objects = table(results)[used], [x(results) for x in originals]
            items: list[Any] = unpack(rows)
            for i in np.flatnonzero(~np.isfinite(rows)).tolist():
                items[i] = _original(items[i], objects)
            return items

        return with_originals

    def _gated_rows(self, template: values.TupleValue) -> _Rows:
        """Build each option only in the rows that chose it. In the others its data is arbitrary."""
        pairs = [x.items for x in template.items if isinstance(x, values.TupleValue)]
        options = [(self._rows(holds), self._rows(option)) for holds, option in pairs]

        def get(results: Results, used: np.ndarray) -> list[Any]:
            items, is_open = [None] * len(used), np.ones(len(used), bool)
            for holds, rows in options:
                chosen = np.flatnonzero(is_open & np.array(holds(results, used), bool))
                is_open[chosen] = False
                for place, item in zip(chosen.tolist(), rows(results, used[chosen]), strict=True):
                    items[place] = item
            return items

        return get


def is_equal_copy(new: Any, old: Any) -> bool:
    """Whether only `is` can tell two numbers, or two tuples, apart."""
    if new is old or type(new) is not type(old):
        return new is old
    if type(new) is tuple:
        return len(new) == len(old) and all(map(is_equal_copy, new, old))
    if type(new) not in values.STORAGE or (new != old and new == new):
        return False
    # Equal numbers can differ in the sign of a zero, and a NaN equals nothing.
    return type(new) is int or np.array(new).tobytes() == np.array(old).tobytes()


def _original(new: Any, originals: Sequence[Any]) -> Any:
    return next((old for old in originals if is_equal_copy(new, old)), new)


def _quietly(build: Callable[[Any], Any], arguments: Iterable[Any]) -> Any:
    """Make an object again. The launch has made it too, under the error state of its own line."""
    with np.errstate(all="ignore"):
        return build(arguments)


def _applied(function: Callable[..., Any], *getters: Getter) -> Getter:
    """Return a getter that calls the function on what the other getters give."""
    if len(getters) == 1:
        (only,) = getters
        return lambda results: function(only(results))
    return lambda results: function(*[get(results) for get in getters])


def _once(get: Getter) -> Getter:
    """Memoise a getter for each launch, so that aliases come out as one object."""

    def remembered(results: Results) -> Any:
        if get not in results.made:
            results.made[get] = get(results)
        return results.made[get]

    return remembered


def _copier(view: View) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that copies into a new array, in the memory order of the view."""
    if is_row_major(view.shape, view.strides):
        return np.ndarray.copy
    if view.strides is None:
        raise aliasing(
            "it cannot be told how NumPy would order a new array in memory",
            "make the operands contiguous with `np.ascontiguousarray`",
        )
    order = memory_order(view.strides)
    back = np.argsort(order)

    def copy(source: np.ndarray) -> np.ndarray:
        layout = np.empty([source.shape[axis] for axis in order], source.dtype).transpose(back)
        result = np.empty_like(layout)  # Unlike `layout`, it owns its memory.
        result[...] = source
        return result

    return copy
