"""Comparisons, tests of a value's class, and the larger or smaller of two values."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.expressions import Expr
from xla_launch.ops.lax_expressions import LaxExpr, where
from xla_launch.ops.pointwise.elementwise import Elementwise, register_ufunc
from xla_launch.ops.pointwise.error_predicates import both, holds
from xla_launch.ops.registry import EVERY_KIND, Partials


class Comparison(Elementwise):
    """An op that compares two numbers and gives a bool."""

    exact_kinds = EVERY_KIND
    # NumPy orders complex numbers by their parts, and warns of NaN when it does.
    kinds = "biuf"

    def formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        if x.dtype == y.dtype:
            return x.apply(self.primitive, y)
        # NumPy has exact loops for int64 against uint64.
        negative = (x if x.kind == "i" else y) < 0
        if_negative = self.host(-1, 0) if x.kind == "i" else self.host(0, -1)
        unsigned = x.astype(np.uint64).apply(self.primitive, y.astype(np.uint64))
        return where(negative, if_negative, unsigned)


Comparison.define("Less", np.less, primitive="lt")
Comparison.define("LessEqual", np.less_equal, primitive="le")
Comparison.define("Greater", np.greater, primitive="gt")
Comparison.define("GreaterEqual", np.greater_equal, primitive="ge")
Comparison.define("Equal", np.equal, primitive="eq", kinds="biufc")
Comparison.define("NotEqual", np.not_equal, primitive="ne", kinds="biufc")

Elementwise.define("Isnan", np.isnan, formula=LaxExpr.is_nan, exact_kinds=EVERY_KIND)
Elementwise.define(
    "Signbit", np.signbit, formula=lambda x: x.bits < 0, widens_half=False, exact_kinds="f"
)


@register_ufunc(np.isinf)
class Isinf(Elementwise):
    """Whether the operand is infinite."""

    exact_kinds = EVERY_KIND

    def formula(self, x: LaxExpr) -> LaxExpr:
        return x.is_inf() if x.kind == "f" else x.differs(x)

    def complex_formula(self, x: LaxExpr) -> LaxExpr:
        real, imag = x.parts
        return real.is_inf() | imag.is_inf()


@register_ufunc(np.isfinite)
class Isfinite(Elementwise):
    """Whether the operand is neither NaN nor infinite."""

    exact_kinds = EVERY_KIND

    def formula(self, x: LaxExpr) -> LaxExpr:
        return x.is_finite() if x.kind in "fc" else x.equals(x)


class Extremum(Elementwise):
    """An op that picks the larger or the smaller operand. NaN wins, unless it `ignores_nan`."""

    exact_kinds = "biu"
    kinds = "biuf"
    widens_half = False
    depends_on_strides = False
    ignores_nan = False

    def formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        if x.kind != "f":
            return x.apply(self.primitive, y)
        first = x > y if self.primitive == "max" else x < y
        return where(first | (y if self.ignores_nan else x).is_nan(), x, y)

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        a, b = inputs
        first = a >= b if self.primitive == "max" else a <= b
        return [first.select(dy, 0), first.select(0, dy)]


Extremum.define("Maximum", np.maximum, primitive="max")
Extremum.define("Minimum", np.minimum, primitive="min")


class ExtremumOfNumbers(Extremum):
    """An extremum in which a NaN loses."""

    exact_kinds = EVERY_KIND
    ignores_nan = True

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        # Which of two zeros NumPy keeps depends on their position in the array.
        if result.dtype.kind != "f":
            return None
        zeros = both(g, *(holds(g, np.equal, x, 0) for x in inputs))
        return zeros and both(g, zeros, g.op("NotEqual", *(g.op("Signbit", x) for x in inputs)))


ExtremumOfNumbers.define("Fmax", np.fmax, primitive="max")
ExtremumOfNumbers.define("Fmin", np.fmin, primitive="min")
