"""Strided views of tensors, by which a native call reads its operands where they lie."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from xla_launch.graph import TensorType
from xla_launch.native.callees import StridedLoop
from xla_launch.native.plans import FIXED, MAX_DIMENSIONS, RESULT, CallPlan, OffsetTerm, StridedView
from xla_launch.ops.calls.layouts import Layout, canonical_strides
from xla_launch.ops.calls.native_call import DIVISIBLE_SECONDS, attributes_of
from xla_launch.ops.expressions import Expr
from xla_launch.passes.call_out.recipes import require

VIEW_OPS = frozenset(
    {"Reshape", "Transpose", "Reverse", "Slice", "Shift", "Broadcast", "Real", "Imag"}
)


class Window(NamedTuple):
    """Elements inside a dense tensor, or with no `base` inside the call's result. All in bytes."""

    base: Expr | None
    strides: tuple[int, ...]
    offset: int = 0
    # The run-time parts of the offset: a value, the range that it is clamped to, and a stride.
    terms: tuple[tuple[Expr, int, int, int], ...] = ()

    def along(self, *axes: int | None) -> Window:
        """The window with these of its axes. None stands for one along which it stays the same."""
        return self._replace(strides=tuple(0 if a is None else self.strides[a] for a in axes))


def dense(x: Expr) -> Window:
    """The window of a tensor that is stored for the call."""
    return Window(x, Layout.dense(x).strides)


def result_window(type_: TensorType) -> Window:
    return Window(None, Layout.dense(type_).strides)


def constant_of(x: Expr) -> np.ndarray | None:
    """The value of a constant scalar."""
    return None if x.shape else x.tensor.constant


def is_real(x: Expr) -> bool:
    """Whether a complex tensor's imaginary parts are certainly +0.0."""
    if (value := x.tensor.constant) is not None:
        return not (value.imag.any() or np.signbit(value.imag).any())
    step = x.tensor.step
    return step.node.op == "Cast" and step.inputs[0].dtype.kind != "c"


def in_place(x: Expr, is_ragged: bool = False) -> Window:
    """The window of a tensor inside the one that it is a view of.

    A `Shift` is padded with zeros that no memory holds, so only a call that is given the run-time
    lengths may look through one.
    """
    node = x.tensor.step.node
    if node.op not in VIEW_OPS or (node.op == "Shift" and not is_ragged):
        return dense(x)
    source, *starts = (Expr(x.g, symbol) for symbol in x.tensor.step.inputs)
    base, strides, offset, terms = window = in_place(source, is_ragged)
    if node.op == "Transpose":
        return window.along(*node.list_attr("axes", int))
    if node.op == "Reshape":
        reshaped = _reshaped(source.shape, strides, x.shape)
        return dense(x) if reshaped is None else window._replace(strides=reshaped)
    if node.op == "Broadcast":
        kept = [axis if size > 1 else None for axis, size in enumerate(source.shape)]
        return window.along(*[None] * (x.ndim - source.ndim), *kept)
    if node.op in ("Real", "Imag"):
        moved = x.dtype.itemsize * (node.op == "Imag")
        return window._replace(offset=offset + moved) if source.dtype.kind == "c" else dense(x)
    if node.op == "Reverse":
        axes = node.list_attr("axes", int)
        offset += sum((x.shape[axis] - 1) * strides[axis] for axis in axes)
        strides = tuple(-s if axis in axes else s for axis, s in enumerate(strides))
        return Window(base, strides, offset, terms)
    if node.op == "Shift":
        axis = node.attr("axis", int)
        term = starts[0], -x.shape[axis], source.shape[axis], strides[axis]
        return window._replace(terms=(*terms, term))
    steps = node.list_attr("steps", int)
    for start, limit, size, step, stride in zip(
        starts, source.shape, x.shape, steps, strides, strict=True
    ):
        last = limit - 1 - (size - 1) * step
        if (value := constant_of(start)) is not None:
            offset += min(max(int(value), 0), last) * stride
        elif last:
            terms += ((start, 0, last, stride),)
    return Window(base, tuple(map(int.__mul__, strides, steps)), offset, terms)


def _reshaped(
    old: Sequence[int], strides: Sequence[int], new: Sequence[int]
) -> tuple[int, ...] | None:
    """The strides after a reshape, or None if it takes a copy."""
    runs, (run_strides,) = coalesced(old, [strides])
    result = []
    for size in reversed(new):
        if size > 1 and runs[-1] == 1:
            runs, run_strides = runs[:-1], run_strides[:-1]
        if runs[-1] % size:
            return None
        result.append(run_strides[-1])
        runs[-1] //= size
        run_strides[-1] *= size
    return tuple(reversed(result))


def coalesced(
    sizes: Sequence[int], strides: Sequence[Sequence[int]]
) -> tuple[list[int], list[list[int]]]:
    """The fewest dimensions, at least one, that go through the same elements in the same order."""
    new_sizes, columns = list[int](), list[tuple[int, ...]]()
    for size, column in zip(sizes, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if columns and columns[-1] == tuple(stride * size for stride in column):
            size *= new_sizes.pop()
            columns.pop()
        new_sizes.append(size)
        columns.append(column)
    if not columns:
        return [1], [[each[-1] if each else 0] for each in strides]
    return new_sizes, [[*row] for row in zip(*columns, strict=True)]


def with_strides(x: Expr, wanted: Sequence[int], is_ragged: bool = False) -> Window:
    """A window of the tensor that NumPy and BLAS cannot tell from one with these strides."""
    window, itemsize = in_place(x, is_ragged), x.dtype.itemsize
    found = canonical_strides(x.shape, window.strides, itemsize)
    if all(size == 1 or a == b for size, a, b in zip(x.shape, found, wanted, strict=True)):
        return window
    return stored_with(x, wanted)


def stored_with(x: Expr, wanted: Sequence[int], margin: int = 0) -> Window:
    """The window of a copy that has these strides, behind `margin` unused elements."""
    itemsize = x.dtype.itemsize
    moving = [axis for axis, size in enumerate(x.shape) if size > 1 and wanted[axis]]
    order = sorted(moving, key=lambda axis: -abs(wanted[axis]))
    backwards = tuple(axis for axis in moving if wanted[axis] < 0)
    offset = sum((1 - x.shape[axis]) * wanted[axis] for axis in backwards) + margin * itemsize
    x = x.window([0] * x.ndim, [size if axis in moving else 1 for axis, size in enumerate(x.shape)])
    x = x.op("Reverse", axes=backwards) if backwards else x
    sizes = [*(x.shape[axis] for axis in order), 1]
    x = x.transpose(*order, *(axis for axis in range(x.ndim) if axis not in order)).reshape(*sizes)
    steps = [*(abs(wanted[axis]) for axis in order), itemsize]
    margins = [(0, 0)]
    for outer, inner, size in zip(steps, steps[1:], sizes[1:], strict=False):
        require(outer % inner == 0 and outer // inner >= size)
        margins.append((0, outer // inner - size))
    x = x.pad(margins)
    return Window(x.reshape(x.size).pad([(margin, 0)]) if margin else x, tuple(wanted), offset)


def native_call(
    loop: StridedLoop,
    windows: Sequence[Window],
    sizes: Sequence[int],
    result: TensorType,
    *,
    core: Sequence[int] = (),
    lengths: Mapping[int, Expr] = {},
    clears_result: bool = False,
    seconds: float = 0.0,
) -> Expr:
    """A `NativeCall` whose loop dimensions have these `sizes`, and whose core ones have `core`.

    `lengths` has run-time lengths by dimension, of which the core ones come last. `seconds` is the
    estimated time of a call whose loop dimensions may be split between threads.
    """
    rank = len(sizes)
    if any(dimension < rank for dimension in lengths):
        loop_sizes, loop_strides = list(sizes), [list(w.strides[:rank]) for w in windows]
    else:
        loop_sizes, loop_strides = coalesced(sizes, [w.strides[:rank] for w in windows])
    require(len(loop_sizes) + len(core) <= MAX_DIMENSIONS)
    buffers = {w.base.tensor: w.base for w in windows if w.base}
    values = {x.tensor: x for x in (*lengths.values(), *(t[0] for w in windows for t in w.terms))}
    views = tuple(
        StridedView(
            list(buffers).index(w.base.tensor) if w.base else RESULT,
            w.offset,
            (*strides, *w.strides[rank:]),
            tuple(OffsetTerm(list(values).index(x.tensor), *rest) for x, *rest in w.terms),
        )
        for w, strides in zip(windows, loop_strides, strict=True)
    )
    positions = [FIXED] * (len(loop_sizes) + len(core))
    for dimension, length in lengths.items():
        positions[dimension + len(loop_sizes) - rank] = list(values).index(length.tensor)
    plan = CallPlan(loop, (*loop_sizes, *core), tuple(positions), views, clears_result)
    operands, attrs = list(buffers.values()), attributes_of(plan, result)
    if values:
        first, *others = (x.reshape(1) for x in values.values())
        operands.append(first.joined(others, 0))
    if seconds and math.prod(loop_sizes) > 1:
        attrs[DIVISIBLE_SECONDS] = seconds
    return operands[0].op("NativeCall", *operands[1:], **attrs)
