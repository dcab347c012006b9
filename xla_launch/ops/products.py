"""Matrix products and Einstein sums."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import Array, Host, Op, register


@register
class MatMul(Op):
    float_events = True

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        (dtype, left), (_, right) = inputs
        columns = right[-1:] if len(right) > 1 else ()
        batch = np.broadcast_shapes(left[:-2], right[:-2])
        return TensorType(dtype, (*batch, *left[-2:-1], *columns))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.matmul(*inputs)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return xla.jnp.matmul(*inputs, precision="highest")
