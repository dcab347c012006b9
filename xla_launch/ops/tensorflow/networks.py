"""The layers of neural networks."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xla_launch.ops.expressions import Expr
from xla_launch.ops.tensorflow.base import graph_op
from xla_launch.ops.tensorflow.signatures import Choice
from xla_launch.ops.windows import Window, transposed

FORMAT = Choice(("NHWC", "NCHW"), "NHWC")
PADDING = {"padding": Choice(("SAME", "VALID", "EXPLICIT")), "explicit_paddings": ()}
CONVOLUTION = {"strides": tuple, "dilations": (1, 1, 1, 1), "data_format": FORMAT, **PADDING}
POOLING = {"ksize": tuple, "strides": tuple, "data_format": FORMAT}


class Geometry:
    """A layer's attributes, read for arrays whose channels come last."""

    def __init__(self, attrs: dict[str, Any], kernel: Expr | None = None) -> None:
        self._attrs, self._is_channels_first = attrs, attrs["data_format"] == "NCHW"
        if kernel is not None and kernel.ndim != 4:
            raise ValueError("the filter must have 4 axes")
        sizes = self._spatial("ksize", 1) if kernel is None else kernel.shape[:2]
        dilations = (1, 1) if kernel is None else self._spatial("dilations", 1)
        self.window = Window(sizes, self._spatial("strides", 1), dilations)
        if min(min(self.window, key=min)) < 1:
            raise ValueError("window sizes, strides and dilations must be positive")

    def order(self, values: Sequence[Any], what: str) -> list[Any]:
        if len(values) != 4:
            raise ValueError(f"{what} must have 4 axes")
        return [values[i] for i in ((0, 2, 3, 1) if self._is_channels_first else range(4))]

    def enter(self, x: Expr) -> Expr:
        return x.transpose(*self.order(range(x.ndim), "the input"))

    def leave(self, y: Expr) -> Expr:
        return y.moved(-1, 1) if self._is_channels_first else y

    def margins(self, shape: Sequence[int]) -> list[tuple[int, int]]:
        padding, margins = self._attrs["padding"], [(0, 0)] * 2
        if padding == "EXPLICIT":
            flat = self._attrs["explicit_paddings"]
            pairs = list(zip(flat[::2], flat[1::2], strict=True))
            margins = list(self._spatial("explicit_paddings", (0, 0), pairs))
        axes = zip(shape[1:3], self.window.extents, self.window.strides, strict=True)
        for axis, (n, extent, stride) in enumerate(axes):
            if padding == "SAME":
                total = max((math.ceil(n / stride) - 1) * stride + extent - n, 0)
                margins[axis] = total // 2, total - total // 2
            elif n + sum(margins[axis]) < extent - stride:
                raise ValueError("the window is larger than the input")
        return [(0, 0), *margins, (0, 0)]

    def padded(self, x: Expr, value: Any = 0) -> Expr:
        return x.pad(self.margins(x.shape), value)

    def _spatial(self, name: str, neutral: Any, values: Any = None) -> tuple[Any, ...]:
        batch, *spatial, channels = self.order(
            self._attrs[name] if values is None else values, name
        )
        if not batch == channels == neutral:
            raise ValueError(f"{name} is only supported along the height and the width")
        return tuple(spatial)


@graph_op("Conv2D", "input:T filter:T -> output:T", **CONVOLUTION)
def convolve(x: Expr, kernel: Expr, **attrs: Any) -> Expr:
    geometry = Geometry(attrs, kernel)
    x, (inward, outward) = geometry.padded(geometry.enter(x)), kernel.shape[2:]
    groups = x.shape[3] // inward
    if not groups or x.shape[3] % inward or outward % groups:
        raise ValueError("the channels of the input and of the filter do not match")
    each = outward // groups
    first, *rest = (
        _convolve(
            x.part(3, i * inward, (i + 1) * inward),
            kernel.part(3, i * each, (i + 1) * each),
            geometry.window,
        )
        for i in range(groups)
    )
    return geometry.leave(first.joined(rest, 3))


def _convolve(x: Expr, kernel: Expr, window: Window) -> Expr:
    if window.sizes != (1, 1):
        return x.op("Convolution", kernel, strides=window.strides, dilations=window.dilations)
    x, (inward, outward) = window.read(x, [0] * 4), kernel.shape[2:]
    product = x.reshape(math.prod(x.shape[:3]), inward) @ kernel.reshape(inward, outward)
    return product.reshape(*x.shape[:3], outward)


@graph_op(
    "Conv2DBackpropInput", "input_sizes:int32 filter:T out_backprop:T -> output:T", **CONVOLUTION
)
def convolve_transposed(sizes: Expr, kernel: Expr, dy: Expr, **attrs: Any) -> Expr:
    geometry = Geometry(attrs, kernel)
    shape, dy = geometry.order(sizes.ints(), "input_sizes"), geometry.enter(dy)
    margins = geometry.margins(shape)
    padded = [n + low + high for n, (low, high) in zip(shape, margins, strict=True)]
    wanted = (shape[0], *geometry.window.positions(padded), kernel.shape[3])
    if dy.shape != wanted or shape[3] != kernel.shape[2]:
        raise ValueError(f"input_sizes {shape} do not lead to that gradient's shape")
    x = transposed(dy, kernel, geometry.window, padded)
    return geometry.leave(x.window([low for low, _ in margins], shape))


@graph_op("DepthwiseConv2dNative", "input:T filter:T -> output:T", **CONVOLUTION)
def convolve_depthwise(x: Expr, kernel: Expr, **attrs: Any) -> Expr:
    """As shifted products, which fuse. XLA's grouped convolution is far slower on the CPU."""
    geometry = Geometry(attrs, kernel)
    x, (channels, multiplier) = geometry.enter(x), kernel.shape[2:]
    if x.shape[3] != channels:
        raise ValueError("the channels of the input and of the filter do not match")
    repeated = x.with_axes([4]).broadcast((*x.shape, multiplier)) if multiplier != 1 else x
    x = geometry.padded(repeated.reshape(*x.shape[:3], channels * multiplier))
    products = (
        geometry.window.read(x, starts)
        * kernel.window([*index, 0, 0], [1, 1, channels, multiplier]).reshape(x.shape[3])
        for index, starts in geometry.window.taps()
    )
    return geometry.leave(functools.reduce(operator.add, products))


def _pool(x: Expr, window: Window, combine: Callable[[Expr, Expr], Expr]) -> Expr:
    """Along the width and then the height, so that the first of equal maxima is the winner."""
    for axis in (1, 0):
        sizes, strides = ((n[0], 1) if axis == 0 else (1, n[1]) for n in window[:2])
        line = Window(sizes, strides, (1, 1))
        x = functools.reduce(combine, [line.read(x, starts) for _, starts in line.taps()])
    return x


@graph_op("MaxPool", "input:T -> output:T", **POOLING, **PADDING)
def max_pool(x: Expr, **attrs: Any) -> Expr:
    geometry = Geometry(attrs)
    x = geometry.padded(
        geometry.enter(x), -np.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    )
    return geometry.leave(_pool(x, geometry.window, lambda a, b: a.op("Maximum", b)))


@graph_op("AvgPool", "value:T -> output:T", **POOLING, padding=Choice(("SAME", "VALID")))
def average_pool(x: Expr, **attrs: Any) -> Expr:
    geometry = Geometry(attrs)
    x = geometry.enter(x)
    ones = x.g.constant(np.ones((1, *x.shape[1:3], 1), x.dtype))
    total, count = (_pool(geometry.padded(y), geometry.window, operator.add) for y in (x, ones))
    return geometry.leave(total / count)


def _along_channels(x: Expr, vector: Expr, data_format: str) -> Expr:
    axis = x.axis(1 if data_format == "NCHW" else -1)
    if vector.shape != (x.shape[axis],):
        raise ValueError(f"one value is needed for each of the {x.shape[axis]} channels")
    return vector.with_axes(range(1, x.ndim - axis))


@graph_op("BiasAdd", "value:T bias:T -> output:T", data_format=FORMAT)
def add_bias(x: Expr, bias: Expr, *, data_format: str) -> Expr:
    return x + _along_channels(x, bias, data_format)


@graph_op(
    "FusedBatchNormV3",
    "x:T scale:U offset:U mean:U variance:U -> y:T batch_mean:U batch_variance:U "
    "reserve_space_1:U reserve_space_2:U reserve_space_3:U",
    epsilon=float(np.float32(1e-4)),
    exponential_avg_factor=1.0,
    data_format=FORMAT,
    is_training=True,
)
def normalize_batch(
    x: Expr, scale: Expr, offset: Expr, mean: Expr, variance: Expr, **attrs: Any
) -> list[Expr]:
    def spread(vector: Expr) -> Expr:
        return _along_channels(x, vector, attrs["data_format"])

    wide, running = x.astype(scale.dtype), [mean, variance]
    if attrs["is_training"]:
        channels = x.axis(1 if attrs["data_format"] == "NCHW" else -1)
        axes = [axis for axis in range(x.ndim) if axis != channels]
        count, rate = x.size // x.shape[channels], attrs["exponential_avg_factor"]
        mean = wide.reduce("Sum", axes) / count
        variance = (wide - spread(mean)).op("Square").reduce("Sum", axes) / count
        batch = zip(running, [mean, variance * (count / max(count - 1, 1))], strict=True)
        running = [new if rate == 1 else old * (1 - rate) + new * rate for old, new in batch]
    factor = scale / (variance + attrs["epsilon"]).op("Sqrt")
    y = (wide - spread(mean)) * spread(factor) + spread(offset)
    return [y.astype(x.dtype), *running, mean, variance, scale.like(0)]


def _shifted(logits: Expr) -> Expr:
    return (
        logits - logits.op("StopGradient").reduce("Max", [-1], keep=True) if logits.size else logits
    )


@graph_op("Softmax", "logits:T -> softmax:T")
def softmax(logits: Expr) -> Expr:
    weights = _shifted(logits).op("Exp")
    return weights / weights.reduce("Sum", [-1], keep=True)


@graph_op("LogSoftmax", "logits:T -> logsoftmax:T")
def log_softmax(logits: Expr) -> Expr:
    shifted = _shifted(logits)
    return shifted - shifted.op("Exp").reduce("Sum", [-1], keep=True).op("Log")
