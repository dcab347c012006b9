"""How NumPy would have seen an op's operands.

The order of a sum, and the routine behind a product, depend on strides, lengths and casts. Tensors
have none of those, so such an op may carry them in its attribute `layouts`. Its inputs are then
its array operands, followed by the run-time length of each ragged axis. Without the attribute, the
operands are dense and in C order. Only host kernels heed it: a lowering that does not is inexact.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.registry import Array

T = TypeVar("T")


class Layout(NamedTuple):
    """The array that one operand was in the script."""

    # Its dtype before the op's own cast, and its `canonical_strides`.
    dtype: np.dtype[Any]
    strides: tuple[int, ...]
    # The axes whose length is known only at run time. The tensor is padded along them.
    ragged: tuple[int, ...] = ()
    # Whether it has no gaps whatever those lengths are, as a new array has and a slice has not.
    is_packed: bool = False

    @classmethod
    def dense(cls, x: Any) -> Layout:
        """The layout of a new array in C order, of the type of `x`."""
        return cls(x.dtype, packed_strides(x.shape, x.dtype.itemsize, range(len(x.shape))))

    @property
    def order(self) -> list[int]:
        """The axes from outermost to innermost in memory."""
        return sorted(range(len(self.strides)), key=lambda axis: -abs(self.strides[axis]))


def packed_strides(shape: Sequence[int], itemsize: int, order: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array with no gaps. `order` lists its axes from outermost to innermost."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def canonical_strides(
    shape: Sequence[int], strides: Sequence[int], itemsize: int
) -> tuple[int, ...]:
    """The smallest strides that NumPy and BLAS cannot tell from these.

    They keep the order of the axes, the signs, the zeros, and whether there is a gap between two
    axes. Strides that overlap, or that are no multiple of the item size, stay as they are.
    """
    result = [itemsize if size <= 1 and x >= 0 else -itemsize if size <= 1 else 0
              for size, x in zip(shape, strides, strict=True)]  # fmt: skip
    moving = [axis for axis, size in enumerate(shape) if size > 1 and strides[axis]]
    step, span, inner_size, inner_stride = itemsize, itemsize, 1, itemsize
    for axis in sorted(moving, key=lambda axis: abs(strides[axis])):
        stride = abs(strides[axis])
        if stride < span or stride % itemsize:
            return tuple(strides)
        has_gap = stride != inner_stride * inner_size
        step *= inner_size + has_gap
        result[axis] = step if strides[axis] > 0 else -step
        span += stride * (shape[axis] - 1)
        inner_size, inner_stride = shape[axis], stride
    return tuple(result)


def as_attribute(layouts: Sequence[Layout]) -> tuple[Any, ...]:
    """The value of the attribute `layouts`."""
    return tuple(map(tuple, layouts))


def array_operands(node: Node, inputs: Sequence[T]) -> Sequence[T]:
    """The node's inputs without the run-time lengths."""
    return inputs[: len(node.attr("layouts", tuple))] if "layouts" in node.attrs else inputs


def layouts_of(node: Node, inputs: Sequence[Any]) -> list[Layout]:
    """The layout of each array operand."""
    if "layouts" not in node.attrs:
        return [*map(Layout.dense, inputs)]
    return [Layout(*layout) for layout in node.attr("layouts", tuple)]


def lengths_of(node: Node, inputs: Sequence[T]) -> list[dict[int, T]]:
    """For each array operand, the inputs that are the lengths of its ragged axes."""
    layouts = layouts_of(node, inputs)
    lengths = iter(inputs[len(layouts) :])
    return [{axis: next(lengths) for axis in layout.ragged} for layout in layouts]


def presented(node: Node, inputs: Sequence[Array]) -> list[np.ndarray]:
    """The array operands as NumPy would have got them."""
    if "layouts" not in node.attrs:
        return [np.asarray(x, order="C") for x in inputs]
    operands = zip(inputs, layouts_of(node, inputs), lengths_of(node, inputs), strict=False)
    return [with_layout(np.asarray(x), layout, lengths) for x, layout, lengths in operands]


def with_layout(x: np.ndarray, layout: Layout, lengths: dict[int, Array]) -> np.ndarray:
    """The elements of a tensor within these run-time lengths, copied if they need other strides."""
    dtype, strides = layout.dtype, layout.strides
    if lengths:
        x = x[*(slice(max(int(lengths.get(axis, n)), 0)) for axis, n in enumerate(x.shape))]
        if layout.is_packed:
            strides = packed_strides(x.shape, dtype.itemsize, layout.order)
    if x.dtype == dtype and x.strides == strides:
        return x
    if not x.size:
        return np.empty(x.shape, dtype)
    spans = [(size - 1) * stride for size, stride in zip(x.shape, strides, strict=True)]
    room = np.empty(sum(map(abs, spans)) + dtype.itemsize, np.uint8)
    copy = np.ndarray(x.shape, dtype, room, -sum(min(span, 0) for span in spans), strides)
    copy[...] = x if dtype.kind == "c" else x.real  # It was cast from this dtype, so it fits.
    if dtype.kind in "iu" and x.dtype.kind in "fc":  # Except where that rounded it out of range.
        copy[x.real >= float(np.iinfo(dtype).max)] = np.iinfo(dtype).max
    return copy


def padded(result: Array, type_: TensorType) -> Array:
    """A result for run-time lengths, padded with zeros to the size that its tensor has."""
    if result.shape == type_.shape:
        return result
    whole = np.zeros(type_.shape, type_.dtype)
    whole[*map(slice, result.shape)] = result
    return whole
