"""Exponentials and logarithms, within a few units in the last place (ulp) of NumPy's.

These lowerings serve fast numerics and accelerators. An op has a formula where, in some supported
version, XLA's own is slower, is off by more, loses subnormals, or misses a result that is exact.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xla_launch.graph import Node
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.expressions import Expr, unary_gradient
from xla_launch.ops.lax_expressions import LaxExpr, make_complex, where
from xla_launch.ops.pointwise.elementwise import Elementwise, register_ufunc
from xla_launch.ops.pointwise.error_predicates import both, either, holds, near_overflow
from xla_launch.ops.pointwise.powers import hypotenuse
from xla_launch.ops.registry import Partials


class Transcendental(Elementwise):
    """An op whose lowering approximates NumPy's result, and may differ in the last bits."""

    kinds = "f"
    raises_fp_errors = True
    element_cost = 1.5


def exponential(x: LaxExpr) -> LaxExpr:
    """`exp(x)`. XLA's own gives zero for a subnormal result, so that is computed as a square."""
    is_tiny = x < math.log(np.finfo(x.dtype).tiny) + 1
    power = where(is_tiny, x * 0.5, x).apply("exp")
    return power * where(is_tiny, power, 1)


@register_ufunc(np.exp)
class Exp(Transcendental):
    """The exponential."""

    libm = "exp"
    kinds = "fc"
    element_cost = 0.7
    formula = staticmethod(exponential)
    gradient = unary_gradient(lambda dy, y, x: dy * y)

    def complex_formula(self, z: LaxExpr) -> LaxExpr:
        real, imag = z.parts
        length = exponential(real)
        return make_complex(length * imag.apply("cos"), length * imag.apply("sin"))

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        z = inputs[0]
        if z.dtype.kind != "c":
            return None
        # The length may overflow though neither part does.
        too_long = holds(g, np.greater, g.op("Real", z), largest_exponent(z.dtype))
        return either(g, too_long, near_overflow(g, z))


@register_ufunc(np.expm1)
class Expm1(Transcendental):
    """`exp(x) - 1`, accurate near zero."""

    libm = "expm1"
    primitive = "expm1"
    gradient = unary_gradient(lambda dy, y, x: dy * (y + 1))


@register_ufunc(np.exp2)
class Exp2(Transcendental):
    """Two to the power `x`, exact for a whole `x`."""

    libm = "exp2"

    def formula(self, x: LaxExpr) -> LaxExpr:
        reach = 2 * np.finfo(x.dtype).maxexp - 8
        x = where(x > reach, reach, where(x < -reach, -reach, x))
        whole = (x + 0.5).apply("floor")
        half = (whole * 0.5).apply("floor")
        fraction = ((x - whole) * math.log(2)).apply("exp")
        return fraction * _power_of_two(half) * _power_of_two(whole - half)


class Logarithm(Transcendental):
    """A logarithm, whose result for a finite operand is infinite only at its pole."""

    propagates_nan = (0,)
    can_overflow = False


@register_ufunc(np.log)
class Log(Logarithm):
    """The natural logarithm."""

    libm = "log"
    kinds = "fc"
    gradient = unary_gradient(lambda dy, y, x: dy / x)

    def formula(self, x: LaxExpr) -> LaxExpr:
        # XLA's logarithm misreads subnormals.
        subnormal = x < np.finfo(x.dtype).tiny
        log = where(subnormal, x * 2.0**64, x).apply("log")
        return where(subnormal, log - 64 * math.log(2), log)

    def complex_formula(self, z: LaxExpr) -> LaxExpr:
        real, imag = z.parts
        length = hypotenuse(real, imag)
        excess = (real - 1) * (real + 1) + imag * imag
        near_one = abs(length - 1) < 0.25
        log_length = where(near_one, log_one_plus(excess) * 0.5, self.formula(length))
        return make_complex(log_length, angle(imag, real))

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        return near_overflow(g, inputs[0])


def log_one_plus(x: LaxExpr) -> LaxExpr:
    """`log(1 + x)`, corrected for what the addition rounds away."""
    rounded = x + 1
    # `abs` changes nothing in the domain, and keeps XLA's simplifier from cancelling the ones.
    lost = x - (abs(rounded) - 1)
    log = rounded.apply("log")
    return where(rounded.equals(1), x, where(log.is_finite(), log + lost / rounded, log))


@register_ufunc(np.log1p)
class Log1p(Logarithm):
    """`log(1 + x)`, accurate near zero."""

    libm = "log1p"
    formula = staticmethod(log_one_plus)

    gradient = unary_gradient(lambda dy, y, x: dy / (x + 1))


@register_ufunc(np.log2)
class Log2(Logarithm):
    """The logarithm to base two."""

    libm = "log2"

    def formula(self, x: LaxExpr) -> LaxExpr:
        exponent, log_rest = _split_log(x)
        return exponent + log_rest * math.log2(math.e)


@register_ufunc(np.log10)
class Log10(Logarithm):
    """The logarithm to base ten."""

    libm = "log10"
    # The first part of log10(2) is short enough for its product with an exponent to be exact.
    LOG_TWO = (1233 / 4096, 4.605038981195214e-06)

    def formula(self, x: LaxExpr) -> LaxExpr:
        exponent, log_rest = _split_log(x)
        high, low = self.LOG_TWO
        return exponent * high + (exponent * low + log_rest * math.log10(math.e))


@register_ufunc(np.logaddexp)
class Logaddexp(Transcendental):
    """`log(exp(x) + exp(y))`, with no overflow on the way."""

    def formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        total = where(x > y, x, y) + log_one_plus(exponential(-abs(x - y)))
        return where(x.equals(y), x + math.log(2), total)

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        # NumPy warns of a NaN operand, and when the difference overflows.
        are_finite = g.op("LogicalAnd", *(g.op("Isfinite", x) for x in inputs))
        overflows = both(g, are_finite, g.op("Isinf", g.op("Subtract", *inputs)))
        return either(g, overflows, g.op("Isnan", result))

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        a, b = inputs
        return [dy * (a - b).op("Logistic"), dy * (b - a).op("Logistic")]


def angle(y: LaxExpr, x: LaxExpr) -> LaxExpr:
    """`atan2(y, x)` by way of the arctangent, which XLA vectorises."""
    a, b = abs(y), abs(x)
    at_origin, both_infinite = a.equals(0) & b.equals(0), a.is_inf() & b.is_inf()
    acute = where(at_origin, 0, where(both_infinite, x.like(1), a / b)).apply("atan")
    return where(x.bits < 0, -acute + np.pi, acute).with_sign_of(y)


def largest_exponent(dtype: np.dtype[Any]) -> int:
    """The largest whole number whose exponential is finite."""
    return int(math.log(np.finfo(dtype).max))


def _power_of_two(exponent: LaxExpr) -> LaxExpr:
    """Two to a whole power, built from the bits of the exponent field."""
    info = np.finfo(exponent.dtype)
    biased = exponent.astype(f"i{exponent.dtype.itemsize}") + (info.maxexp - 1)
    return (biased << info.nmant).view(exponent.dtype)


def _split_log(x: LaxExpr) -> tuple[LaxExpr, LaxExpr]:
    """`n` and `log(x / 2**n)`, for the `n` that brings the quotient closest to one."""
    info = np.finfo(x.dtype)
    regular = (x > 0) & (x < np.inf)
    subnormal = x < info.tiny
    bits = where(subnormal, x * 2.0**info.nmant, x).bits
    exponent = (bits - x.like(math.sqrt(0.5)).bits) >> info.nmant
    rest = (bits - (exponent << info.nmant)).view(x.dtype)
    whole = exponent.astype(np.int32).astype(x.dtype)
    return where(subnormal, whole - info.nmant, whole), where(regular, rest, x).apply("log")
