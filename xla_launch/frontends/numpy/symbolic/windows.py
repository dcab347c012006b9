"""Loads and stores through a strided view, emitted as slice, transpose and select ops."""

from __future__ import annotations

from xla_launch.frontends.numpy.symbolic.emitter import Condition, Emitter
from xla_launch.frontends.numpy.symbolic.integers import Index, Integers
from xla_launch.frontends.numpy.symbolic.refusal import varying_shape, would_raise
from xla_launch.frontends.numpy.symbolic.views import Axis, Lengths, View
from xla_launch.graph import TensorType
from xla_launch.ops.builder import Symbol


def read(ints: Integers, view: View, contents: Symbol) -> Symbol:
    """Emit a load of the view's elements. Past the length of a ragged axis they are arbitrary."""
    g = ints.g
    if view.is_owner:
        return contents
    if 0 in view.shape or 0 in view.frame:
        return g.zeros(TensorType(contents.dtype, view.shape))
    hull = _Hull(ints, view)
    x = g.slice(_frame(ints, view, contents), hull.starts, hull.sizes, hull.steps)
    x = g.reverse(x, hull.reversed)
    for source, (axis, offset) in hull.sliding.items():
        x = g.op("Shift", x, g.symbol(offset), axis=source, size=axis.size)
    return g.reshape(g.transpose(x, hull.order), view.shape)


def write(ints: Integers, view: View, contents: Symbol, value: Symbol, where: Condition) -> Symbol:
    """Emit a predicated store, and return the buffer's new contents.

    `value` has the view's shape. `where` is a scalar predicate, or a mask of that shape.
    """
    g = ints.g
    if view.is_read_only:
        raise would_raise("the array is read-only")
    if view.is_owner:
        return g.select(where, value, contents)
    if 0 in view.shape or 0 in view.frame:
        return contents
    if isinstance(where, Symbol) and where.shape:
        value = g.select(where, value, read(ints, view, contents))
        where = True
    hull = _Hull(ints, view)
    frame = _frame(ints, view, contents)
    rank = len(view.frame)
    sizes = {axis.source: axis.size for axis in view.axes}
    value = g.reshape(value, [sizes.get(source, 1) for source in hull.order])
    value = g.transpose(value, [hull.order.index(source) for source in range(rank)])
    for axis in view.axes:
        if axis.length and axis.source is not None:
            source, size = axis.source, hull.sizes[axis.source]
            position = g.positions(size, source, rank)
            if source in hull.sliding:
                offset = hull.sliding[source][1]
                back = g.symbol(ints.subtract(0, offset))
                value = g.op("Shift", value, back, axis=source, size=size)
                position = g.op("Subtract", position, g.symbol(offset))
            if source in hull.reversed:
                position = g.reverse(position, [source])
            where = g.both(where, g.op("Less", position, axis.length))
            if source in hull.sliding:
                where = g.both(where, g.op("GreaterEqual", position, g.symbol(0)))
    value = g.reverse(value, hull.reversed)
    if where is not True:
        value = g.select(where, value, g.slice(frame, hull.starts, hull.sizes, hull.steps))
    frame = g.update_slice(frame, value, hull.starts, hull.steps)
    if view.base is None:
        return g.reshape(frame, contents.shape)
    return write(ints, view.base, contents, g.reshape(frame, view.base.shape), True)


def valid_lanes(g: Emitter, shape: tuple[int, ...], lengths: Lengths) -> Condition:
    """Return a mask that is true within the run-time length of each ragged axis."""
    valid: Condition = True
    for axis, length in enumerate(lengths):
        if length:
            valid = g.both(valid, g.op("Less", g.positions(shape[axis], axis, len(shape)), length))
    return valid


def extent(ints: Integers, view: View, shape: tuple[int, ...]) -> list[tuple[int, int]]:
    """Return, for each dimension of the buffer, a range around all that the view can ever show."""
    if view.base:
        return extent(ints, view.base, shape)
    if view.frame != shape:
        return [(0, size) for size in shape]
    hull = _Hull(ints, view)
    ranges = []
    for limit, start, size, step in zip(shape, hull.starts, hull.sizes, hull.steps, strict=True):
        low, high = ints.bounds(start)
        ranges.append((min(max(low, 0), limit), max(min(high + (size - 1) * step + 1, limit), 0)))
    return ranges


def bounding_box(
    ints: Integers, view: View, shape: tuple[int, ...]
) -> tuple[list[Index], list[int]]:
    """Return the corner and the sizes of a box in the buffer that holds the view."""
    if view.is_owner or view.base or view.frame != shape:
        return [0] * len(shape), list(shape)
    hull = _Hull(ints, view)
    starts = hull.starts
    sizes = [(size - 1) * step + 1 for size, step in zip(hull.sizes, hull.steps, strict=True)]
    for axis in view.axes:
        if axis.length and axis.source is not None:
            starts[axis.source], sizes[axis.source] = 0, shape[axis.source]
    return starts, sizes


def _frame(ints: Integers, view: View, contents: Symbol) -> Symbol:
    """Return the buffer's contents in the shape of the view's frame."""
    x = read(ints, view.base, contents) if view.base else contents
    return ints.g.reshape(view.remap.read(ints.g, x) if view.remap else x, view.frame)


class _Hull:
    """The smallest slice of the frame, with fixed sizes and positive steps, that holds a view.

    - `reversed`: the dimensions that the view runs through backwards.
    - `sliding`: ragged axes that could run off the end, each with its offset. Their hull is the
      whole dimension, and a `Shift` op moves the elements into place.
    - `order`: the frame's dimensions in the order of the view's axes, and then the indexed ones.
    """

    def __init__(self, ints: Integers, view: View) -> None:
        self.starts: list[Index] = list(view.starts)
        self.sizes = [1] * len(view.frame)
        self.steps = [1] * len(view.frame)
        self.reversed: list[int] = []
        self.sliding: dict[int, tuple[Axis, Index]] = {}
        shown = {axis.source: axis for axis in view.axes if axis.source is not None}
        for source, axis in shown.items():
            self._add(ints, axis, source, view.frame[source])
        self.order = [*shown, *(source for source in range(len(view.frame)) if source not in shown)]

    def _add(self, ints: Integers, axis: Axis, source: int, limit: int) -> None:
        start, span = self.starts[source], (axis.size - 1) * abs(axis.step)
        first = ints.subtract(start, span) if axis.step < 0 else start
        if axis.step < 0:
            self.reversed.append(source)
        if axis.length and ints.outside(first, 0, limit - 1 - span) is not False:
            if abs(axis.step) > 1 and axis.size > 1:
                raise varying_shape(
                    "a view with a step is sliced at a position known only at run time",
                    "index with an array of positions, or use a mask",
                )
            self.sliding[source] = axis, ints.subtract(limit - 1, start) if axis.step < 0 else start
            self.starts[source], self.sizes[source] = 0, limit
        else:
            self.starts[source], self.sizes[source] = first, axis.size
            self.steps[source] = abs(axis.step) if axis.size > 1 else 1
