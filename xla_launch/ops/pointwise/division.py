"""Whole quotients and remainders."""

from __future__ import annotations

import numpy as np

from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.expressions import binary_gradient
from xla_launch.ops.lax_expressions import LaxExpr, where
from xla_launch.ops.pointwise.elementwise import Elementwise, register_ufunc
from xla_launch.ops.pointwise.error_predicates import both, either, holds
from xla_launch.ops.registry import EVERY_KIND


@register_ufunc(np.fmod)
class Fmod(Elementwise):
    """The remainder with the sign of the dividend, as in C."""

    exact_kinds = EVERY_KIND
    primitive = "rem"
    raises_fp_errors = True
    propagates_nan = (0,)
    element_cost = 1.0

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        # For a zero divisor, a float16 scalar has warnings that its result does not show.
        return None if result.dtype.char in "fd" else holds(g, np.equal, inputs[1], 0)


@register_ufunc(np.remainder)
class Remainder(Fmod):
    """The remainder with the sign of the divisor, as for Python's `%`."""

    gradient = binary_gradient(lambda dy, y, a, b: [dy, -dy * a.op("FloorDivide", b)])

    def formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        rest = x.apply("rem", y)
        if x.kind == "u":
            return rest
        rest = where(_opposes(rest, y), rest + y, rest)
        return rest.with_sign_of(y) if x.kind == "f" else rest


@register_ufunc(np.floor_divide)
class FloorDivide(Fmod):
    """The quotient rounded towards negative infinity, as for Python's `//`."""

    pole_operand = 1
    gradient = binary_gradient(lambda dy, y, a, b: [None, None])

    def formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        if x.kind == "u":
            return x / y
        rest = x.apply("rem", y)
        quotient = (x - rest) / y if x.kind == "f" else x / y
        quotient = where(_opposes(rest, y), quotient - 1, quotient)
        if x.kind == "i":
            return quotient
        # The quotient is within rounding of a whole number, on either side.
        floor, ratio = quotient.apply("floor"), x / y
        whole = where(quotient - floor > 0.5, floor + 1, floor)
        return where(y.equals(0), ratio, whole.with_sign_of(ratio))

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        x, y = inputs
        by_zero = super().error_predicate(g, result, x, y)
        if x.dtype.kind != "i":
            return by_zero
        lowest = holds(g, np.equal, x, np.iinfo(x.dtype).min)
        return either(g, by_zero, both(g, lowest, holds(g, np.equal, y, -1)))


def _opposes(rest: LaxExpr, divisor: LaxExpr) -> LaxExpr:
    """Whether a remainder is not zero and differs in sign from the divisor."""
    return rest.differs(0) & (rest < 0).differs(divisor < 0)
