"""Powers, roots and lengths."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.expressions import Expr, unary_gradient
from xla_launch.ops.lax_expressions import LaxExpr, make_complex, where
from xla_launch.ops.pointwise.elementwise import Elementwise, register_ufunc
from xla_launch.ops.pointwise.error_predicates import both, either, holds, near_overflow
from xla_launch.ops.registry import Array, Host, Partials

# An integer power with a longer exponent overflows, unless the base is -1, 0 or 1.
EXPONENT_BITS = 6
# Up to here a chain of products is within a few ulp of `pow`, and several times faster.
LONGEST_CHAIN = 4


@register_ufunc(np.power)
class Power(Elementwise):
    """The power `x ** y`."""

    exact_kinds = "iu"
    kinds = "iufc"
    libm = "pow"
    depends_on_broadcasting = True
    raises_fp_errors = True
    element_cost = 1.0
    pole_operand = 0

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x, y = inputs
        if y.dtype.kind == "i":
            return np.power(x, np.maximum(y, 0))  # The error predicate flags a negative one.
        return super().run(node, host, x, y)

    def complex_formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        if y.constant in range(1 << EXPONENT_BITS):
            return _repeated_product(x, int(y.constant.real))
        return x.apply("pow", y)

    def formula(self, x: LaxExpr, y: LaxExpr) -> LaxExpr:
        if x.kind != "f":
            return _integer_power(x, y)
        known = y.constant
        if known is not None and abs(known) <= LONGEST_CHAIN and (2 * known).is_integer():
            return _half_integer_power(x, known)
        return x.apply("pow", y)

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        x, y = inputs
        if x.dtype.kind == "c":
            # An overflow on the way to a reciprocal leaves a zero, and NumPy warns of it.
            vanishes = both(g, holds(g, np.equal, result, 0), holds(g, np.not_equal, x, 0))
            return either(g, vanishes, either(g, near_overflow(g, x), near_overflow(g, y)))
        if x.dtype.kind == "f":
            # Whether NumPy warns of these depends on which of its loops it picks.
            root = both(g, holds(g, np.equal, y, 0.5), holds(g, np.equal, x, -np.inf))
            return either(g, root, holds(g, np.isinf, y))
        wraps = holds(g, np.greater_equal, y, 1 << EXPONENT_BITS)
        if x.dtype.kind == "u":
            return both(g, wraps, holds(g, np.greater, x, 1))
        grows = either(g, holds(g, np.greater, x, 1), holds(g, np.less, x, -1))
        return either(g, both(g, wraps, grows), holds(g, np.less, y, 0))

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        a, b = inputs
        by_base = b * a.op("Power", b.equals(0).select(1, b) - 1)
        return [dy * by_base, dy * y * (a > 0).select(a, 1).op("Log")]


def _integer_power(x: LaxExpr, y: LaxExpr) -> LaxExpr:
    """An integer power by repeated squaring, for exponents of up to `EXPONENT_BITS` bits."""
    if y.constant is not None:
        return _repeated_product(x, max(y.constant, 0))
    power, square = x.like(1), x
    for bit in range(EXPONENT_BITS):
        power = where((y & 1 << bit).is_true(), power * square, power)
        square *= square
    return where(x.equals(0) & y.is_true(), x, power)


def _half_integer_power(x: LaxExpr, exponent: float) -> LaxExpr:
    """A float to a constant multiple of one half, as products and a square root."""
    whole = int(abs(exponent))
    if whole == abs(exponent):
        power = _repeated_product(x, whole)
    else:
        # As in `pow`, negative zero and negative infinity lose their sign.
        x = where(x.equals(0) | x.is_inf(), abs(x), x)
        power = _repeated_product(x, whole) * x.apply("sqrt")
    return power.like(1) / power if exponent < 0 else power


def _repeated_product(x: LaxExpr, count: int) -> LaxExpr:
    """`x` to a constant whole power, by repeated squaring."""
    power = x if count else x.like(1)
    for bit in f"{count:b}"[1:]:
        power = power * power * x if bit == "1" else power * power
    return power


@register_ufunc(np.sqrt)
class Sqrt(Elementwise):
    """The square root."""

    exact_kinds = "f"
    primitive = "sqrt"
    raises_fp_errors = True
    propagates_nan = (0,)
    element_cost = 0.5
    gradient = unary_gradient(lambda dy, y, x: dy / (y + y))

    def complex_formula(self, z: LaxExpr) -> LaxExpr:
        real, imag = z.parts
        larger = (abs(real) + hypotenuse(real, imag)).apply("mul", 0.5).apply("sqrt")
        smaller = where(larger.equals(0), 0, abs(imag) / larger * 0.5)
        left = real < 0
        return make_complex(
            where(left, smaller, larger), where(left, larger, smaller).with_sign_of(imag)
        )

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        return near_overflow(g, inputs[0])


@register_ufunc(np.cbrt)
class Cbrt(Elementwise):
    """The cube root."""

    libm = "cbrt"
    propagates_nan = (0,)
    element_cost = 8.0

    def formula(self, x: LaxExpr) -> LaxExpr:
        # XLA may raise to a rounded third. One step of Newton's method mends that.
        root = x.apply("cbrt")
        step = (root - x / (root * root)) / 3
        return where(step.is_finite(), root - step, root)


def hypotenuse(x: LaxExpr, y: LaxExpr) -> LaxExpr:
    """`sqrt(x * x + y * y)`, with no overflow or underflow on the way.

    `jnp.hypot` divides first, and so misses whole results.
    """
    x, y = abs(x), abs(y)
    if x.dtype == np.float32:
        wide_x, wide_y = x.astype(np.float64), y.astype(np.float64)
        length = (wide_x * wide_x + wide_y * wide_y).apply("sqrt").astype(np.float32)
    else:
        # Scaling by a power of two is exact, and keeps the squares in range.
        larger, one = where(x > y, x, y), x.like(1)
        scale = where(larger > 2.0**500, 2.0**-600, where(larger < 2.0**-400, 2.0**600, one))
        a, b = x * scale, y * scale
        length = (a * a + b * b).apply("sqrt") / scale
    return where(x.is_inf() | y.is_inf(), np.inf, length)


@register_ufunc(np.hypot)
class Hypot(Elementwise):
    """The length of the vector `(x, y)`."""

    raises_fp_errors = True
    propagates_nan = (0, 1)
    element_cost = 1.0
    libm = "hypot"
    formula = staticmethod(hypotenuse)


@register_ufunc(np.absolute)
class Absolute(Elementwise):
    """The absolute value, or the modulus of a complex number."""

    exact_kinds = "biuf"
    propagates_nan = (0,)
    formula = staticmethod(abs)
    gradient = unary_gradient(lambda dy, y, x: dy * x.op("Sign"))

    def complex_formula(self, z: LaxExpr) -> LaxExpr:
        return hypotenuse(*z.parts)
