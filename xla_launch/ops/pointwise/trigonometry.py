"""Circular and hyperbolic functions and their inverses, within a few ulp of NumPy's."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.expressions import Expr, unary_gradient
from xla_launch.ops.lax_expressions import LaxExpr, where
from xla_launch.ops.pointwise.elementwise import register_ufunc
from xla_launch.ops.pointwise.error_predicates import either, holds, near_overflow
from xla_launch.ops.pointwise.transcendental import (
    Transcendental,
    angle,
    largest_exponent,
    log_one_plus,
)
from xla_launch.ops.registry import Partials


class Sinusoid(Transcendental):
    """The sine or the cosine, for which the back end has a vectorised kernel."""

    kinds = "fc"
    propagates_nan = (0,)
    element_cost = 3.0

    def formula(self, x: LaxExpr) -> LaxExpr:
        result: LaxExpr = x.xla.sincos(x, self.primitive)
        return result

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        z = inputs[0]
        if z.dtype.kind != "c":
            return None
        growth = g.op("Absolute", g.op("Imag", z))
        too_long = holds(g, np.greater, growth, largest_exponent(z.dtype))
        return either(g, too_long, near_overflow(g, z))


@register_ufunc(np.sin)
class Sin(Sinusoid):
    """The sine."""

    libm = "sin"
    primitive = "sin"
    gradient = unary_gradient(lambda dy, y, x: dy * x.op("Cos"))


@register_ufunc(np.cos)
class Cos(Sinusoid):
    """The cosine."""

    libm = "cos"
    primitive = "cos"
    gradient = unary_gradient(lambda dy, y, x: -dy * x.op("Sin"))


@register_ufunc(np.tan)
class Tan(Transcendental):
    """The tangent."""

    libm = "tan"
    primitive = "tan"
    propagates_nan = (0,)
    element_cost = 8.0
    gradient = unary_gradient(lambda dy, y, x: dy * (y * y + 1))


@register_ufunc(np.arcsin)
class Arcsin(Transcendental):
    """The inverse sine."""

    libm = "asin"
    propagates_nan = (0,)
    element_cost = 8.0
    gradient = unary_gradient(lambda dy, y, x: dy / (1 - x * x).op("Sqrt"))

    def formula(self, x: LaxExpr) -> LaxExpr:
        # XLA halves the operand, and loses the result if that is subnormal.
        return where(abs(x) < np.finfo(x.dtype).eps, x, x.apply("asin"))


@register_ufunc(np.arccos)
class Arccos(Transcendental):
    """The inverse cosine."""

    libm = "acos"
    primitive = "acos"
    propagates_nan = (0,)
    element_cost = 8.0
    gradient = unary_gradient(lambda dy, y, x: -dy / (1 - x * x).op("Sqrt"))


@register_ufunc(np.arctan)
class Arctan(Transcendental):
    """The inverse tangent."""

    libm = "atan"
    primitive = "atan"
    raises_fp_errors = False
    gradient = unary_gradient(lambda dy, y, x: dy / (x * x + 1))


@register_ufunc(np.arctan2)
class Arctan2(Transcendental):
    """The angle of the point `(x, y)`. It takes `y` first."""

    libm = "atan2"
    raises_fp_errors = False
    element_cost = 2.0
    formula = staticmethod(angle)

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        a, b = inputs
        scaled = dy / (a * a + b * b)
        return [scaled * b, -scaled * a]


def _sinh(x: LaxExpr) -> LaxExpr:
    huge, exponent = _reduced_exponent(x)
    grown = exponent.apply("expm1")
    size = where(huge, grown * 0.5 * grown, (grown + grown / (grown + 1)) * 0.5)
    return size.with_sign_of(x)


def _cosh(x: LaxExpr) -> LaxExpr:
    huge, exponent = _reduced_exponent(x)
    grown = exponent.apply("exp")
    return where(huge, grown * 0.5 * grown, grown * 0.5 + x.like(0.5) / grown)


def _reduced_exponent(x: LaxExpr) -> tuple[LaxExpr, LaxExpr]:
    """Where `exp(abs(x))` may overflow though half of it does not, and `abs(x)` halved there."""
    size = abs(x)
    huge = size > largest_exponent(x.dtype) - 1
    return huge, where(huge, size * 0.5, size)


@register_ufunc(np.sinh)
class Sinh(Transcendental):
    """The hyperbolic sine."""

    libm = "sinh"
    propagates_nan = (0,)
    formula = staticmethod(_sinh)
    gradient = unary_gradient(lambda dy, y, x: dy * x.op("Cosh"))


@register_ufunc(np.cosh)
class Cosh(Transcendental):
    """The hyperbolic cosine."""

    libm = "cosh"
    propagates_nan = (0,)
    formula = staticmethod(_cosh)
    gradient = unary_gradient(lambda dy, y, x: dy * x.op("Sinh"))


@register_ufunc(np.tanh)
class Tanh(Transcendental):
    """The hyperbolic tangent."""

    libm = "tanh"
    primitive = "tanh"
    raises_fp_errors = False
    element_cost = 0.7
    gradient = unary_gradient(lambda dy, y, x: dy * (1 - y * y))


@register_ufunc(np.arcsinh)
class Arcsinh(Transcendental):
    """The inverse hyperbolic sine."""

    libm = "asinh"
    primitive = "asinh"
    raises_fp_errors = False
    propagates_nan = (0,)
    gradient = unary_gradient(lambda dy, y, x: dy / y.op("Cosh"))


@register_ufunc(np.arccosh)
class Arccosh(Transcendental):
    """The inverse hyperbolic cosine."""

    libm = "acosh"
    primitive = "acosh"
    propagates_nan = (0,)
    gradient = unary_gradient(lambda dy, y, x: dy / y.op("Sinh"))


@register_ufunc(np.arctanh)
class Arctanh(Transcendental):
    """The inverse hyperbolic tangent."""

    libm = "atanh"
    propagates_nan = (0,)
    can_overflow = False
    gradient = unary_gradient(lambda dy, y, x: dy / (1 - x.op("Square")))

    def formula(self, x: LaxExpr) -> LaxExpr:
        size = abs(x)
        return (log_one_plus((size + size) / (x.like(1) - size)) * 0.5).with_sign_of(x)
