"""The base class of the ops that work element by element, and the table of ufuncs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.calls.layouts import presented
from xla_launch.ops.calls.libm import call_scalar_function
from xla_launch.ops.lax_expressions import LaxExpr
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import Computation, operand_error
from xla_launch.ops.registry import Array, Host, register_as


def broadcast_shape(node: Node, inputs: Sequence[Any]) -> tuple[int, ...]:
    """The shape to which the node's operands broadcast."""
    shape: tuple[int, ...] = ()
    for operand in inputs:
        if not shape:
            shape = operand.shape
        elif operand.shape and operand.shape != shape:
            try:
                shape = np.broadcast_shapes(shape, operand.shape)
            except ValueError:
                raise operand_error(node, inputs, "they do not broadcast") from None
    return shape


class Elementwise(Computation):
    """An op that works element by element.

    Operands have the dtypes of one of the ufunc's loops, and broadcast as in NumPy. An attribute
    `function`, such as `c.exp` or `math.hypot`, names the code that runs in the ufunc's place.
    """

    is_elementwise = True
    is_fusible = True
    is_rematerializable = True
    calls_library = False
    host: Any
    # The `lax` function, for an op that needs no formula.
    primitive: str
    # NumPy works on float16 in float32, and rounds the result.
    widens_half = True
    # The C library's function that computes the same, though perhaps not to the last bit.
    libm = ""
    # Where it is not exact: whether NumPy may run other code for a negative stride or an overlap,
    # and whether it does for an operand that stays the same along its inner loop.
    depends_on_strides = True
    depends_on_broadcasting = False

    @classmethod
    def define(cls, name: str, ufunc: np.ufunc, **traits: Any) -> None:
        """Register the op of a ufunc, which differs from this class only in these attributes."""
        op = UFUNC_OPS[ufunc] = cls()
        for trait, value in {"host": ufunc, **traits}.items():
            setattr(op, trait, value)
        register_as(name, op)

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        dtype = self.result_dtype(node, *[t.dtype for t in inputs])
        if dtype is None:
            raise operand_error(node, inputs, "it has no kernel for these dtypes")
        return TensorType(dtype, broadcast_shape(node, inputs))

    def result_dtype(self, node: Node, *dtypes: np.dtype[Any]) -> np.dtype[Any] | None:
        """The result's dtype, or None if there is no kernel for these operands."""
        return _loop_result(self.host, dtypes)

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        if function := node.optional_attr("function", str):
            return call_scalar_function(function, *inputs)
        if self.is_exact(*inputs):
            return self.host(*inputs)
        return self.host(*presented(node, inputs))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        dtype, shape = self.infer(node, *inputs)
        terms = [LaxExpr(xla, x).broadcast(shape) if x.shape else LaxExpr(xla, x) for x in inputs]
        if self.widens_half:
            terms = [t.astype(np.float32) if t.dtype == np.float16 else t for t in terms]
        formula = self.complex_formula if terms[0].kind == "c" else self.formula
        return formula(*terms).astype(dtype).broadcast(shape).array

    def formula(self, *operands: Any, **_: Any) -> LaxExpr:
        """The lowering, for operands that are scalars or have the result's shape."""
        first: LaxExpr = operands[0]
        return first.apply(self.primitive, *operands[1:])

    def complex_formula(self, *operands: Any, **_: Any) -> LaxExpr:
        """The lowering when the first operand is complex."""
        return self.formula(*operands)


UFUNC_OPS: dict[np.ufunc, Elementwise] = {}


def register_ufunc(ufunc: np.ufunc) -> Callable[[type[Elementwise]], type[Elementwise]]:
    """A class decorator that registers the op of a ufunc, which becomes its host kernel."""

    def declare(cls: type[Elementwise]) -> type[Elementwise]:
        cls.define(cls.__name__, ufunc)
        return cls

    return declare


@cache
def _loop_result(ufunc: np.ufunc, dtypes: tuple[np.dtype[Any], ...]) -> np.dtype[Any] | None:
    try:
        loop = ufunc.resolve_dtypes((*dtypes, None))
    except TypeError:
        return None
    return loop[-1] if loop[:-1] == dtypes else None
