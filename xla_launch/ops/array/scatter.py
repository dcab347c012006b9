"""Reading and writing rows of an array through a vector of indices, which are clamped."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.calls.layouts import padded
from xla_launch.ops.expressions import Expr
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import TypePreserving
from xla_launch.ops.registry import (
    EVERY_KIND,
    NANOSECOND,
    Array,
    Host,
    Op,
    Partials,
    TypeList,
    register,
)


@register
class Gather(Op):
    """The rows `x[rows]`."""

    exact_kinds = EVERY_KIND
    calls_library = False
    is_indexed_read = True

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        x, rows = inputs
        return TensorType(x.dtype, rows.shape + x.shape[1:])

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.take(inputs[0], inputs[1], axis=0, mode="clip")

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return xla.jnp.take(*inputs, axis=0, mode="clip")

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        return outputs[0].size * 0.4 * NANOSECOND

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        x, rows = inputs
        dy = dy.astype(np.promote_types(dy.dtype, np.float32))  # Float16 has no compiled form.
        return [dy.full(0, x.shape).op("ScatterAdd", rows, dy)]


@register
class Scatter(TypePreserving):
    """The array `x` after `x[rows] = updates`. Of repeated rows the last wins."""

    exact_kinds = EVERY_KIND
    calls_library = False
    is_indexed_update = True

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x, rows, updates = inputs
        result = np.array(x)
        self.apply(result, np.clip(rows, 0, len(x) - 1), updates)
        return result

    def apply(self, x: np.ndarray, rows: np.ndarray, updates: np.ndarray) -> None:
        """Write the updates into `x`, on the host."""
        x[rows] = updates

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        jnp = xla.jnp
        x, rows, updates = map(jnp.asarray, inputs)
        rows = jnp.clip(rows, 0, len(x) - 1)
        if xla.platform != "cpu":
            # Only the CPU applies updates in order. Elsewhere, repeats all write the last value.
            last = jnp.zeros(len(x), np.int64).at[rows].max(jnp.arange(len(rows)))
            updates = updates[last[rows]]
        return x.at[rows].set(updates, mode="promise_in_bounds")

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        return inputs[2].size * NANOSECOND


@register
class ScatterAdd(Scatter):
    """The array `x` after `np.add.at(x, rows, updates)`."""

    raises_fp_errors = True
    propagates_nan = (0, 2)

    def accepts(self, *inputs: TensorType) -> bool:
        return inputs[0].dtype.kind != "b" and inputs[0].dtype != np.float16

    def apply(self, x: np.ndarray, rows: np.ndarray, updates: np.ndarray) -> None:
        np.add.at(x, rows, updates)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, rows, updates = inputs
        rows = xla.jnp.clip(rows, 0, len(x) - 1)
        return xla.jnp.asarray(x).at[rows].add(updates, mode="promise_in_bounds")

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        return [dy, None, dy.op("Gather", inputs[1])]


@register
class Compress(TypePreserving):
    """The elements of a vector that a mask picks, in order, followed by arbitrary ones."""

    element_cost = 0.5

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x, mask = inputs
        return padded(x[mask], TensorType.of(x))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, mask = inputs
        return xla.jnp.compress(mask, x, size=len(x))
