"""`NativeCall`: a call of one of NumPy's own inner loops, or of a kernel of ours."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_launch.graph import Attribute, Node, Shape, TensorType
from xla_launch.native.callees import StridedLoop
from xla_launch.native.plans import CallPlan, OffsetTerm, StridedView
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import operand_error
from xla_launch.ops.registry import EVERY_KIND, NANOSECOND, Array, Host, Op, TypeList, register

# An estimate of the loop's time, if threads may share the first dimension.
DIVISIBLE_SECONDS = "_divisible_seconds"
# Waking another thread pays from this much work on.
MIN_DIVIDED_SECONDS = 60e-6
# Threads take parts of about this length, so that one that starts late delays nobody.
PART_SECONDS = 8e-6


@register
class NativeCall(Op):
    """A strided loop over views of the operands. Its attributes are a `CallPlan` and a type."""

    exact_kinds = EVERY_KIND
    reads_in_place = True
    is_fusion_boundary = True

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        result = TensorType(node.attr("dtype", np.dtype), tuple(node.attr("shape", Shape)))
        try:
            plan_of(node).check([*inputs, result])
        except ValueError as error:
            raise operand_error(node, inputs, str(error)) from None
        return result

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        dtype, shape = self.infer(node, *map(TensorType.of, inputs))
        return plan_of(node).run(inputs, np.zeros(shape, dtype))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        plan, types = plan_of(node), [*map(TensorType.of, inputs)]
        result, seconds = self.infer(node, *types), node.optional_attr(DIVISIBLE_SECONDS, float)
        grain = 0
        if seconds and seconds >= MIN_DIVIDED_SECONDS:
            # Several rows at a time, since NumPy's FFT vectorises across them.
            grain = 8 * max(round(plan.sizes[0] * PART_SECONDS / seconds / 8), 1)
        return xla.native_call(plan, grain, inputs, result)

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        return node.optional_attr(DIVISIBLE_SECONDS, float) or 60 * NANOSECOND


def attributes_of(plan: CallPlan, result: TensorType) -> dict[str, Attribute]:
    """The attributes of the `NativeCall` that runs this plan."""
    views = tuple((*view[:3], tuple(map(tuple, view.terms))) for view in plan.views)
    return {
        "loop": str(plan.loop),
        "sizes": plan.sizes,
        "lengths": plan.lengths,
        "views": views,
        "clears_result": plan.clears_result,
        "dtype": result.dtype,
        "shape": Shape(result.shape),
    }


def plan_of(node: Node) -> CallPlan:
    views: tuple[Any, ...] = node.attr("views", tuple)
    return CallPlan(
        StridedLoop.parse(node.attr("loop", str)),
        node.list_attr("sizes", int),
        node.list_attr("lengths", int),
        tuple(
            StridedView(buffer, offset, strides, tuple(OffsetTerm(*term) for term in terms))
            for buffer, offset, strides, terms in views
        ),
        node.attr("clears_result", bool),
    )
