"""Eager JAX's dispatches: how a call is traced to them, and how each is lowered with its bits.

Eager JAX runs one executable for each primitive that a function binds, and a jitted function is one
primitive. XLA simplifies, fuses and contracts inside such a dispatch, but never across two.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import jax
import numpy as np

from xla_launch.backend.cpu.fusion_barriers import materialized, never_inlined
from xla_launch.frontends.jax import private
from xla_launch.ops.lowering import Lowering

# Eager JAX interprets the jaxprs of these, with a dispatch for each equation.
_INTERPRETED = frozenset({"checkpoint", "closed_call", "custom_linear_solve", "remat2"})
# These only move elements, or hold other equations.
_MOVEMENT = frozenset({
    "bitcast_convert_type", "broadcast_in_dim", "concatenate", "copy", "custom_jvp_call",
    "dynamic_slice", "dynamic_update_slice", "gather", "jit", "pad", "reshape", "rev", "scatter",
    "select_n", "slice", "split", "squeeze", "stack", "stop_gradient", "transpose", "unstack",
})  # fmt: skip
# IEEE 754 fixes the results of these, unless LLVM contracts a product and a sum.
_PRODUCTS = frozenset({"div", "integer_pow", "mul", "square"})
_SUMS = frozenset({"add", "add_any", "sub"})
_FIXED = _MOVEMENT | _PRODUCTS | _SUMS | {
    "abs", "ceil", "convert_element_type", "eq", "floor", "ge", "gt", "is_finite", "le", "lt",
    "max", "min", "ne", "neg", "sqrt",
}  # fmt: skip


class DispatchTrace(private.Trace):  # type: ignore[misc]
    """Stands in for eager JAX's trace, and has `parent` stage one equation for each dispatch."""

    def __init__(self, parent: Any) -> None:
        super().__init__()
        self._parent = parent

    def stage_value(self, value: Any) -> Any:
        return self._parent.stage_value(value)

    def process_primitive(self, primitive: Any, args: Sequence[Any], params: Any, /) -> Any:
        if primitive.name in _INTERPRETED:
            with private.set_current_trace(self):
                return primitive.impl(*args, **params)
        if primitive is private.jit_p:
            params = {**params, "inline": private.NOT_INLINED}
        with private.set_current_trace(self._parent):
            return private.bind_in(self._parent, primitive, args, params)

    def _call(self, primitive: Any, function: Any, /, *rest: Any, **options: Any) -> Any:
        with private.set_current_trace(self):
            return function.call_wrapped(*rest[-1])

    process_custom_jvp_call = process_custom_vjp_call = _call

    def process_call(self, primitive: Any, function: Any, args: Any, params: Any, /) -> Any:
        return self._call(primitive, function, args)


class Dispatch:
    """One equation of a jaxpr that was staged by `DispatchTrace`."""

    def __init__(self, equation: Any) -> None:
        self.equation = equation
        names, dtypes = set(), set()
        for inner in with_nested([equation]):
            if found := {
                v.aval.dtype for v in (*inner.invars, *inner.outvars) if is_inexact(v.aval)
            }:
                names.add(inner.primitive.name)
                dtypes |= found
        # XLA computes smaller floats in float32, and complex numbers with products and sums.
        is_native = dtypes <= {np.dtype(np.float32), np.dtype(np.float64)}
        self._convolves = "conv_general_dilated" in names
        self._is_compound = len(names - _MOVEMENT) > 1
        self._only_moves = is_native and names <= _MOVEMENT
        self._may_fuse = is_native and names <= _FIXED and not (names & _PRODUCTS and names & _SUMS)

    def lower(self, xla: Lowering, operands: list[Any]) -> list[Any]:
        """Emit the dispatch into a cluster, so that it gives the bits that it does by itself."""
        if self._only_moves:
            return self._bind(*operands)
        operands = jax.lax.optimization_barrier(operands)
        if self._may_fuse or xla.platform != "cpu":
            return self._bind(*[_opaque(xla, x, i) for i, x in enumerate(operands)])
        if self._is_compound:
            operands = _in_distinct_buffers(xla, operands)
        if self._convolves:
            # XLA prepares a convolution for its library only outside calls.
            results = self._bind(*[materialized(jax, x) for x in operands])
            return [materialized(jax, x) for x in results]
        # What LLVM contracts, and the order of a reduction, depend on the kernel that it is in.
        return never_inlined(self._as_call(*operands))  # type: ignore[no-any-return]

    def _bind(self, *operands: Any) -> list[Any]:
        return private.bind_equation(self.equation, operands)

    @cached_property
    def _as_call(self) -> Callable[..., list[Any]]:
        def dispatch(*operands: Any) -> list[Any]:
            # JAX would prune an unused result, which changes what LLVM contracts for the others.
            return jax.lax.optimization_barrier(self._bind(*operands))  # type: ignore[no-any-return]

        return jax.jit(dispatch)


def with_nested(equations: Sequence[Any]) -> Iterator[Any]:
    """These equations, and all that are nested in them."""
    for equation in equations:
        yield equation
        for inner in private.jaxprs_in_params(equation.params):
            yield from with_nested(inner.eqns)


def is_inexact(aval: Any) -> bool:
    """Whether an array or an abstract value has a floating-point or complex dtype."""
    return hasattr(aval, "dtype") and bool(jax.numpy.issubdtype(aval.dtype, np.inexact))


def _in_distinct_buffers(xla: Lowering, operands: list[Any]) -> list[Any]:
    """Copy each operand that may be the same as an earlier one, in a way of its own.

    A kernel is compiled for its buffers, so LLVM would simplify it if two of them were one.
    """
    counts, distinct = Counter[Any](), []
    for x in operands:
        for position in range(counts[x.shape, x.dtype]):
            x = _opaque(xla, x, position)
        counts[x.shape, x.dtype] += 1
        distinct.append(x)
    return distinct


def _opaque(xla: Lowering, x: Any, position: int) -> Any:
    """The very same bits, after a bitwise op with a mask that is known only at run time.

    The compiler then cannot tell where an operand comes from, nor that it equals the one at the
    next `position`.
    """
    lax, aval = xla.lax, jax.typeof(x)
    if not isinstance(aval.dtype, np.dtype):  # It holds random keys.
        return x
    if aval.dtype.kind == "c":
        hidden = lax.complex(*(_opaque(xla, part(x), position) for part in (lax.real, lax.imag)))
    else:
        unsigned = f"uint{jax.dtypes.itemsize_bits(aval.dtype)}"
        bits = lax.bitcast_convert_type(x, unsigned) if is_inexact(aval) else x
        # No bit of this zero may be known, as most would be for the result of a comparison.
        zero = lax.bitcast_convert_type(xla.one, np.int32) ^ np.float32(1).view(np.int32)
        zero = lax.convert_element_type(zero, bits.dtype)
        bits = lax.bitwise_and(bits, ~zero) if position % 2 else lax.bitwise_or(bits, zero)
        hidden = lax.bitcast_convert_type(bits, aval.dtype) if is_inexact(aval) else bits
    return private.with_weak_type(hidden, aval.weak_type)
