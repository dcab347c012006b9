"""Advanced indexing with arrays of integers, as gathers and scatters."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.rules.access import stores
from xla_launch.frontends.numpy.rules.numeric.broadcasting import align, strides_from
from xla_launch.frontends.numpy.rules.numeric.operands import ArrayData, is_integer, read, value_of
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import INT
from xla_launch.frontends.numpy.symbolic.refusal import aliasing, varying_shape, would_raise
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, Value
from xla_launch.frontends.numpy.symbolic.views import Strides, dense_strides, is_row_major
from xla_launch.ops.builder import Symbol

# One part of an index: an integer, a slice or None as a value, or an index array as its data.
Component = Value | ArrayData


class AdvancedIndex:
    """Index arrays, reduced to one vector of row numbers into a table.

    The table is the view with its indexed axes moved first and merged. The view already has the
    index's integers and slices applied.
    """

    def __init__(self, t: Trace, view: ArrayValue, components: Sequence[Component]) -> None:
        if view.view.is_ragged:
            raise varying_shape("an index array picks from a slice of varying length")
        self._t, self._view = t, view
        g = t.g
        kept = [x for x in components if not is_integer(x)]
        self.axes = [axis for axis, x in enumerate(kept) if isinstance(x, ArrayData)]
        self.arrays = [x for x in kept if isinstance(x, ArrayData)]
        others = [axis for axis in range(len(kept)) if axis not in self.axes]
        self._order = self.axes + others
        self.rest = tuple(view.shape[axis] for axis in others)
        # Integers count as index arrays when NumPy decides where the picked axes go.
        picks = [i for i, x in enumerate(components) if isinstance(x, ArrayData) or is_integer(x)]
        self.place = picks[0] if picks[-1] - picks[0] == len(picks) - 1 else 0
        self.mask = next((data.mask for data in self.arrays if data.mask), None)
        indices, self.shape, self.lengths = align(t, self.arrays)
        if 0 in view.shape or 0 in self.shape or (self.mask and self.place):
            raise varying_shape("an index array is empty, or picks from an empty array")
        template = ArrayData(g.broadcast(g.const(0), self.shape), None, self.lengths, self.mask)
        self.lanes = template.lanes(t)
        rows = self._position(indices[0].symbol, view.shape[self.axes[0]])
        for axis, data in zip(self.axes[1:], indices[1:], strict=True):
            position = self._position(data.symbol, view.shape[axis])
            rows = g.op("Add", g.op("Multiply", rows, g.symbol(view.shape[axis])), position)
        self.rows = g.reshape(g.broadcast(rows, self.shape), [math.prod(self.shape)])

    def _position(self, index: Symbol, size: int) -> Symbol:
        """The indices counted from the front. Any that is out of range is left to Python."""
        t, g = self._t, self._t.g
        if index.constant is not None:
            if not (-size <= index.constant.min() <= index.constant.max() < size):
                raise would_raise("an index is out of range")
            return g.const(index.constant.astype(INT) % size)
        x = g.cast(index, INT)
        if index.dtype.kind == "i":
            x = g.op("Where", g.op("Less", x, g.symbol(0)), g.op("Add", x, g.symbol(size)), x)
        outside = g.either(g.op("Less", x, g.symbol(0)), g.op("GreaterEqual", x, g.symbol(size)))
        t.deopt_if(g.both(outside, self.lanes))
        return x

    def table(self) -> Symbol:
        """The view's elements, with one row for each position that can be picked."""
        moved = self._t.g.transpose(read(self._t, self._view), self._order)
        return self._t.g.reshape(moved, (math.prod(moved.shape[: len(self.axes)]), *self.rest))

    def write_table(self, table: Symbol) -> None:
        """Store a changed table back into the view."""
        g = self._t.g
        moved = g.reshape(table, [self._view.shape[axis] for axis in self._order])
        stores.write(self._t, self._view, g.transpose(moved, np.argsort(self._order).tolist()))

    @property
    def result_axes(self) -> list[int]:
        """For each axis of the result, its place when the picked axes come first."""
        picked, rest = range(len(self.shape)), range(len(self.shape), len(self.shape + self.rest))
        return [*rest[: self.place], *picked, *rest[self.place :]]

    def updates(self, data: ArrayData) -> Symbol:
        """Data of the result's shape, as one row for each pick."""
        if self.mask or data.mask or any(self.lengths):
            raise varying_shape("the number of indices to store at is known only at run time")
        axes, g = self.result_axes, self._t.g
        shape = tuple((self.shape + self.rest)[axis] for axis in axes)
        x = stores.broadcast_to(self._t, data, shape, (None,) * len(shape))
        return g.reshape(g.transpose(x, np.argsort(axes).tolist()), (*self.rows.shape, *self.rest))


def gather(t: Trace, view: ArrayValue, components: Sequence[Component]) -> Value:
    """Trace `array[index]`."""
    index = AdvancedIndex(t, view, components)
    rows = t.g.reshape(t.g.op("Gather", index.table(), index.rows), index.shape + index.rest)
    lengths = index.lengths + (None,) * len(index.rest)
    result = t.g.transpose(rows, index.result_axes)
    strides = _result_strides(t, view, index, result.shape)
    if index.mask and not is_row_major(result.shape, strides):
        raise varying_shape("a masked index picks from an array that is not in C order")
    lengths = tuple(lengths[axis] for axis in index.result_axes)
    picked = value_of(t, ArrayData(result, strides, lengths, index.mask))
    if isinstance(picked, ArrayValue):  # NumPy puts the picked axes in their place with a view.
        picked.buffer.owns_memory = not index.place
    return picked


def _result_strides(
    t: Trace, view: ArrayValue, index: AdvancedIndex, shape: tuple[int, ...]
) -> Strides:
    source, itemsize = ArrayData(read(t, view), view.view.strides, ()), view.dtype.itemsize
    if all(is_row_major(data.shape, data.strides) for data in (source, *index.arrays)):
        return dense_strides(shape, itemsize, np.argsort(index.result_axes).tolist())
    if index.place != index.axes[0] or index.axes != sorted(range(index.place, index.axes[-1] + 1)):
        return None if sum(size > 1 for size in shape) > 1 else dense_strides(shape, itemsize)

    def pick(array: np.ndarray, *indices: np.ndarray) -> Any:
        return array[*[slice(None)] * index.place, *(ones - 1 for ones in indices)]

    return strides_from(pick, (source, *index.arrays), shape, itemsize)


def scatter(t: Trace, view: ArrayValue, components: Sequence[Component], value: Value) -> None:
    """Trace `array[index] = value`."""
    index = AdvancedIndex(t, view, components)
    if not all(is_row_major(data.shape, data.strides) for data in index.arrays):
        raise aliasing("of repeated indices that are not in C order, any may win")
    if isinstance(value, ArrayValue) and any(stride < 0 for stride in value.view.strides or ()):
        raise aliasing("reversed values are stored at indices that may repeat")
    updates = index.updates(stores.assignable(t, value, view))
    index.write_table(t.g.op("Scatter", index.table(), index.rows, updates))
