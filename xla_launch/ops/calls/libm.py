"""The C library's functions, which `math` and the operators of NumPy's scalars call."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.native.callees import StridedLoop
from xla_launch.native.plans import FIXED, RESULT, CallPlan, StridedView
from xla_launch.ops.lax_expressions import LaxExpr
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import Array, Host, Op, register


def scalar_loop(name: str, dtype: np.dtype[np.generic], arity: int) -> StridedLoop:
    """The loop of a function such as `c.exp` or `math.hypot`."""
    return StridedLoop.parse(f"{name} {dtype.char * (arity + 1)}")


def call_scalar_function(name: str, *inputs: Array) -> np.ndarray:
    """Apply a function such as `c.exp` to each element. Float16 goes through float32."""
    dtype = np.promote_types(inputs[0].dtype, np.float32)
    operands = [x.astype(dtype) for x in np.broadcast_arrays(*inputs)]
    result = np.empty(operands[0].shape, dtype)
    views = tuple(StridedView(i, 0, (dtype.itemsize,)) for i in (*range(len(inputs)), RESULT))
    plan = CallPlan(scalar_loop(name, dtype, len(inputs)), (result.size,), (FIXED,), views)
    return plan.run(operands, result).astype(inputs[0].dtype, copy=False)


@register
class Intrinsic(Op):
    """XLA's own code for the C library's `function`, on operands of one type.

    It is exact only where `backend/cpu/probes.py` has found that XLA calls that very function.
    """

    exact_kinds = "f"
    calls_library = False
    is_elementwise = True
    is_fusible = True
    is_rematerializable = True
    element_cost = 8.0

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return call_scalar_function(f"c.{node.attr('function', str)}", *inputs)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        # LLVM would rewrite a call with a constant operand, and merge `sin` and `cos` of one value.
        name = node.attr("function", str)
        first, *others = (LaxExpr(xla, x).rounded() for x in inputs)
        return (first.rounded() if name == "cos" else first).apply(name, *others).array
