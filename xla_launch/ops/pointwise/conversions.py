"""Elementwise ops that are not ufuncs: casts, choices and the parts of complex numbers."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_launch.graph import Node
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.expressions import Expr, unary_gradient
from xla_launch.ops.lax_expressions import LaxExpr, make_complex, where
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.pointwise.elementwise import Elementwise
from xla_launch.ops.pointwise.error_predicates import either, holds
from xla_launch.ops.registry import EVERY_KIND, Array, Host, Partials, register

DType = np.dtype[Any]


@register
class Cast(Elementwise):
    """A conversion to `dtype`. A NaN or an infinity survives only in a float or a complex."""

    exact_kinds = EVERY_KIND
    raises_fp_errors = True
    gradient = unary_gradient(lambda dy, y, x: dy)

    def result_dtype(self, node: Node, *dtypes: DType) -> DType | None:
        return node.attr("dtype", np.dtype)

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x, dtype = inputs[0], node.attr("dtype", np.dtype)
        return (x if dtype.kind in "bc" else x.real).astype(dtype)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, dtype = LaxExpr(xla, inputs[0]), node.attr("dtype", np.dtype)
        if dtype.kind == "b":
            return x.is_true().array
        if x.kind == "c" and dtype.kind != "c":
            x = x.apply("real")
        if x.dtype == np.float64 and dtype == np.float16:
            x = _with_sticky_bit(x)
        return x.astype(dtype).array

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        x, dtype = inputs[0], result.dtype
        if x.dtype.kind == "c" and dtype.kind not in "bc":
            return g.const(True)  # NumPy warns that it discards the imaginary part.
        if x.dtype.kind in "iu" and dtype == np.float16:
            return g.op("Isinf", result)
        if x.dtype.kind != "f" or dtype.kind not in "iu":
            return None
        limits = np.iinfo(dtype)
        low, high = np.float64(limits.min - 1), np.float64(limits.max + 1)
        if x.constant is not None and np.all((x.constant > low) & (x.constant < high)):
            return None
        if x.dtype == np.float16:
            x = g.op("Cast", x, dtype=np.dtype(np.float32))
        outside = either(g, holds(g, np.less_equal, x, low), holds(g, np.greater_equal, x, high))
        return either(g, outside, g.op("Isnan", x))


def _with_sticky_bit(x: LaxExpr) -> LaxExpr:
    """A float32 that rounds to the same float16 as `x`. XLA's own cast would round twice."""
    bits = x.bits
    tail = (1 << 29) - 1  # The bits of a float64's fraction that a float32 lacks.
    odd = (bits | ((bits & tail) + tail)) & ~tail
    return odd.view(np.float64).astype(np.float32)


@register
class Where(Elementwise):
    """A choice, by a bool condition, between two operands of one dtype. All three broadcast."""

    exact_kinds = EVERY_KIND
    host = staticmethod(np.where)
    widens_half = False
    formula = staticmethod(where)

    def result_dtype(self, node: Node, *dtypes: DType) -> DType | None:
        condition, x, y = dtypes
        return x if condition.kind == "b" and x == y else None

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        return [None, inputs[0].select(dy, 0), inputs[0].select(0, dy)]


@register
class Clip(Elementwise):
    """A value limited by a lower and an upper bound, all of one dtype."""

    exact_kinds = "biu"
    host = staticmethod(np.clip)
    depends_on_strides = False
    depends_on_broadcasting = True
    kinds = "biuf"
    widens_half = False

    def result_dtype(self, node: Node, *dtypes: DType) -> DType | None:
        x, low, high = dtypes
        return x if x == low == high else None

    def formula(self, x: LaxExpr, low: LaxExpr, high: LaxExpr) -> LaxExpr:
        if x.kind != "f":
            return x.apply("max", low).apply("min", high)
        x = where((x < low) | low.is_nan(), low, x)
        return where((x > high) | high.is_nan(), high, x)


@register
class Real(Elementwise):
    """The real part."""

    exact_kinds = EVERY_KIND
    host: Any = staticmethod(np.real)

    def result_dtype(self, node: Node, *dtypes: DType) -> DType | None:
        return np.finfo(dtypes[0]).dtype if dtypes[0].kind == "c" else dtypes[0]

    def formula(self, x: LaxExpr) -> LaxExpr:
        return x.apply("real") if x.kind == "c" else x


@register
class Imag(Real):
    """The imaginary part."""

    host = staticmethod(np.imag)

    def formula(self, x: LaxExpr) -> LaxExpr:
        return x.apply("imag") if x.kind == "c" else x.like(0)


@register
class Complex(Elementwise):
    """A complex number from a real and an imaginary part, both float32 or both float64."""

    exact_kinds = EVERY_KIND
    propagates_nan = (0, 1)
    formula = staticmethod(make_complex)

    def result_dtype(self, node: Node, *dtypes: DType) -> DType | None:
        real, imag = dtypes
        return np.dtype(real.char.upper()) if real == imag and real.char in "fd" else None

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        dtype, shape = self.infer(node, *inputs)
        result = np.empty(shape, dtype)
        result.real, result.imag = inputs
        return result
