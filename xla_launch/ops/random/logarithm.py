"""The C library's `log1p(-u)` in plain arithmetic, since a one-kernel loop cannot call out.

Most C libraries have the formula of fdlibm, and some builds fuse its multiplications and additions.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.calls.libm import call_scalar_function
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import Array, Host, Op, register

_LN2_HIGH, _LN2_LOW = 6.93147180369123816490e-01, 1.90821492927058770002e-10
_COEFFICIENTS = (
    6.666666666666735130e-01, 3.999999999940941908e-01, 2.857142874366239149e-01,
    2.222219843214978396e-01, 1.818357216161805012e-01, 1.531383769920937332e-01,
    1.479819860511658591e-01,
)  # fmt: skip
# The bits of the root of a half, cut to the 20 that the library compares.
_ROOT_OF_HALF = 0x3FE6A09E << 32
_NEAR = 2.0**-19
# Rounding a float's bits at this place leaves half of its digits.
_HALF_DIGITS = 1 << 27


class _Arithmetic(NamedTuple):
    """What the formula needs beside operators. `times` rounds its product before any sum."""

    xp: Any
    times: Callable[[Array, Array], Array]

    def halves(self, x: Array) -> tuple[Array, Array]:
        bits = self.xp.asarray(x).view(np.int64)
        high = (bits + _HALF_DIGITS // 2 & -_HALF_DIGITS).view(np.float64)
        return high, x - high

    def plain(self, a: Array, b: Array, c: Array) -> Array:
        return self.times(a, b) + c

    def fused(self, a: Array, b: Array, c: Array) -> Array:
        """`a * b + c` with one rounding, from the exact errors of the product and the sum."""
        (a_high, a_low), (b_high, b_low), product = self.halves(a), self.halves(b), self.times(a, b)
        error = a_high * b_high - product + a_high * b_low + a_low * b_high + a_low * b_low
        total = product + c
        share = total - product
        return total + (product - (total - share) + (c - share) + error)


@register
class LogOfComplement(Op):
    """`log1p(-u)` for a multiple of 2**-53 below one. `is_fused` names the library's build.

    It gives NaN in the narrow ranges for which the library has code of their own.
    """

    exact_kinds = "f"
    calls_library = False
    element_cost = 10.0

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return inputs[0]

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return _formula(_Arithmetic(np, np.multiply), inputs[0], node.attr("is_fused", bool))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        arithmetic = _Arithmetic(xla.jnp, lambda a, b: xla.rounded(a * b))
        return _formula(arithmetic, inputs[0], node.attr("is_fused", bool))


def _formula(arithmetic: _Arithmetic, u: Array, is_fused: bool) -> Array:
    xp, times = arithmetic
    times_plus = arithmetic.fused if is_fused else arithmetic.plain
    # `1 - u` is exact. Write it as `2**k * (1 + f)`, with `1 + f` within a root of two of 1.
    bits = xp.asarray(1.0 - u).view(np.int64)
    k = bits - _ROOT_OF_HALF >> 52
    f, scale = (bits - (k << 52)).view(np.float64) - 1.0, k.astype(np.float64)
    half_square, s = times(0.5 * f, f), f / (2.0 + f)
    z = times(s, s)
    z2 = times(z, z)
    z4 = times(z2, z2)
    low, middle, high = (times_plus(z, _COEFFICIENTS[i + 1], _COEFFICIENTS[i]) for i in (1, 3, 5))
    series = times_plus(z, _COEFFICIENTS[0], times(z2, low))
    series = times_plus(times(z4, z2), high, times_plus(z4, middle, series))
    small = times(s, half_square + series) + times(scale, _LN2_LOW)
    is_special = (abs(f) < _NEAR) | (abs(u - (1 - math.sqrt(0.5))) < _NEAR)
    return xp.where(is_special, np.nan, times(scale, _LN2_HIGH) - (half_square - small - f))


@cache
def libraries_build() -> bool | None:
    """The `is_fused` that gives this machine's bits, or None if neither does."""
    uniform = np.random.default_rng(0).random(1 << 14)
    # Builds differ in about one result of a thousand, mostly where `f` is largest.
    u = np.concatenate([uniform[:2048], np.floor((0.25 + 0.1 * uniform) * 2.0**53) * 2.0**-53])
    expected = call_scalar_function("c.log1p", -u)
    for is_fused in (True, False):
        found = _formula(_Arithmetic(np, np.multiply), u, is_fused)
        if ((found == expected) | np.isnan(found)).all():
            return is_fused
    return None
