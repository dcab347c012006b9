"""Reductions over axes, which the result drops."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import Array, Host, Op, register


class Reduction(Op):
    """Reduces over `axes`. The result has the operand's dtype."""

    ufunc: np.ufunc
    element_cost = 0.2

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        (dtype, shape), axes = inputs[0], node.list_attr("axes", int)
        return TensorType(dtype, tuple(n for i, n in enumerate(shape) if i not in axes))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return self.ufunc.reduce(inputs[0], node.list_attr("axes", int), inputs[0].dtype)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, axes = inputs[0], node.list_attr("axes", int)
        y = getattr(xla.jnp, self.name.lower())(x, axes).astype(x.dtype)
        if self.name in ("Max", "Min") and x.dtype.kind == "f":
            y = xla.jnp.where((x != x).any(axes), np.nan, y)
        return y


@register
class Sum(Reduction):
    ufunc = np.add
    float_events = True
    spreads = (0,)


@register
class Prod(Sum):
    ufunc = np.multiply


@register
class Max(Reduction):
    ufunc = np.maximum


@register
class Min(Reduction):
    ufunc = np.minimum


@register
class All(Reduction):
    ufunc = np.logical_and


@register
class Any(Reduction):
    ufunc = np.logical_or


@register
class AllFinite(Op):
    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return TensorType(np.dtype(bool), ())

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.isfinite(inputs[0]).all()

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return xla.jnp.isfinite(inputs[0]).all()


@register
class FiniteWhere(AllFinite):
    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return (np.isfinite(inputs[0]) | ~inputs[1]).all()

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return (xla.jnp.isfinite(inputs[0]) | ~inputs[1]).all()


@register
class ArgMax(Op):
    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        shape, axis = inputs[0].shape, node.attr("axis", int)
        return TensorType(np.dtype(np.int64), shape[:axis] + shape[axis + 1 :])

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return getattr(np, self.name.lower())(inputs[0], node.attr("axis", int))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return getattr(xla.jnp, self.name.lower())(inputs[0], node.attr("axis", int))


@register
class ArgMin(ArgMax):
    pass
