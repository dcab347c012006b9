"""Padding and convolution. Arrays are laid out as batch, spatial axes, channels."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.array.movement import Movement
from xla_launch.ops.expressions import Expr
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import Computation, common_dtype
from xla_launch.ops.registry import Array, Host, Partials, register

# The most bytes of patches that one matrix product of a convolution takes, if an output row fits.
MAX_PATCH_BYTES = 1 << 24


@register
class Pad(Movement):
    """The first operand padded with the second, a scalar.

    `low`, `high` and `between` count the elements added before, after and between, for each axis.
    """

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        margins = zip(inputs[0].shape, self._margins(node), strict=True)
        shape = (low + n + max(n - 1, 0) * between + high for n, (low, high, between) in margins)
        return TensorType(common_dtype(node, inputs), tuple(shape))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        dtype, shape = self.infer(node, *inputs)
        result, margins = np.full(shape, inputs[1], dtype), self._margins(node)
        inside = (slice(m[0], n - m[1], m[2] + 1) for n, m in zip(shape, margins, strict=True))
        result[tuple(inside)] = inputs[0]
        return result

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return xla.lax.pad(*inputs, self._margins(node))

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        x, margins = inputs[0], self._margins(node)
        inside = dy.window([m[0] for m in margins], x.shape, [m[2] + 1 for m in margins])
        return [inside, dy * x.full(0).pad(margins, 1)]

    def _margins(self, node: Node) -> list[tuple[int, ...]]:
        return list(zip(*(node.list_attr(k, int) for k in ("low", "high", "between")), strict=True))


class SlidingWindow(NamedTuple):
    """A window that slides over the spatial axes, and never leaves the array."""

    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]

    @property
    def extents(self) -> list[int]:
        """For each spatial axis, how many elements the dilated window spans."""
        return [(n - 1) * d + 1 for n, d in zip(self.sizes, self.dilations, strict=True)]

    def positions(self, shape: Sequence[int]) -> tuple[int, ...]:
        """For each spatial axis, in how many places the window fits an array of this shape."""
        axes = zip(shape[1:-1], self.extents, self.strides, strict=True)
        return tuple(max((n - extent) // stride + 1, 0) for n, extent, stride in axes)

    def taps(self) -> Iterator[tuple[tuple[int, ...], list[int]]]:
        """Each index in the window, and the element that it meets first."""
        for index in np.ndindex(self.sizes):
            yield index, [0, *(i * d for i, d in zip(index, self.dilations, strict=True)), 0]

    def read(self, x: Expr, starts: list[int]) -> Expr:
        """All the elements that one tap meets."""
        sizes = (x.shape[0], *self.positions(x.shape), x.shape[-1])
        return x.window(starts, sizes, (1, *self.strides, 1))

    def patches(self, x: Expr) -> Expr:
        """A matrix with a row for each position, which holds all that the window covers there."""
        first, *others = (self.read(x, starts) for _, starts in self.taps())
        covered = first.joined(others, x.ndim - 1)
        return covered.reshape(math.prod(covered.shape[:-1]), covered.shape[-1])

    def patch_view(self, x: np.ndarray) -> np.ndarray:
        """The same patches as a view. Its axes are the batch, positions, taps and channels."""
        spatial = x.strides[1:-1]
        steps = map(int.__mul__, spatial * 2, self.strides + self.dilations)
        shape = x.shape[0], *self.positions(x.shape), *self.sizes, x.shape[-1]
        strides = x.strides[0], *steps, x.strides[-1]
        return np.lib.stride_tricks.as_strided(x, shape, strides, writeable=False)


@register
class Convolution(Computation):
    """A cross-correlation with no padding, with the given `strides` and `dilations`.

    The kernel's axes are the spatial ones, the channels in and the channels out.
    """

    kinds = "f"
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        x, kernel = inputs
        positions = self.window(node, kernel.shape).positions(x.shape)
        return TensorType(common_dtype(node, inputs), (x.shape[0], *positions, kernel.shape[-1]))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        """The product of the patches and the kernel, in blocks of the result's first two axes."""
        x, kernel = inputs
        dtype, shape = self.infer(node, *inputs)
        result = np.zeros(shape, np.promote_types(dtype, np.float32))
        if not (result.size and kernel.size):
            return result.astype(dtype)
        patches = self.window(node, kernel.shape).patch_view(x)
        weights = np.ascontiguousarray(kernel, result.dtype).reshape(-1, shape[-1])
        rows = max(MAX_PATCH_BYTES // (patches[0, 0].size * result.itemsize), 1)
        images = max(rows // shape[1], 1)
        for image, row in itertools.product(range(0, shape[0], images), range(0, shape[1], rows)):
            block = np.s_[image : image + images, row : row + rows]
            matrix = np.ascontiguousarray(patches[block], result.dtype).reshape(-1, len(weights))
            np.matmul(matrix, weights, out=result[block].reshape(-1, shape[-1]))
        return result.astype(dtype, copy=False)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, kernel = inputs
        window, spatial = self.window(node, kernel.shape), "abc"[: x.ndim - 2]
        return xla.lax.conv_general_dilated(
            x,
            kernel,
            window.strides,
            "VALID",
            rhs_dilation=window.dilations,
            dimension_numbers=(f"N{spatial}C", f"{spatial}IO", f"N{spatial}C"),
            precision="highest",
        )

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        x, kernel = inputs
        window, rows = self.window(node, kernel.shape), math.prod(dy.shape[:-1])
        by_kernel = window.patches(x).transpose(1, 0) @ dy.reshape(rows, dy.shape[-1])
        return [input_gradient(dy, kernel, window, x.shape), by_kernel.reshape(*kernel.shape)]

    def window(self, node: Node, kernel: tuple[int, ...]) -> SlidingWindow:
        strides, dilations = node.list_attr("strides", int), node.list_attr("dilations", int)
        return SlidingWindow(kernel[:-2], strides, dilations)


def input_gradient(dy: Expr, kernel: Expr, window: SlidingWindow, shape: Sequence[int]) -> Expr:
    """The gradient of a convolution for its input, which has this shape."""
    axes = zip(shape[1:-1], dy.shape[1:-1], window.extents, window.strides, strict=True)
    margins = [(extent - 1, n - (m - 1) * step - 1, step - 1) for n, m, extent, step in axes]
    flipped = kernel.op("Reverse", axes=tuple(range(len(margins)))).moved(-1, -2)
    spread, strides = dy.pad([(0, 0), *margins, (0, 0)]), (1,) * len(margins)
    return spread.op("Convolution", flipped, strides=strides, dilations=window.dilations)
