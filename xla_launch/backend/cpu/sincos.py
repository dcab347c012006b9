"""Sine and cosine of float64 arrays as arithmetic. On the CPU, XLA calls libm for each element."""

from __future__ import annotations

import math

import numpy as np

from xla_launch.ops.lax_expressions import LaxExpr, where

# For fewer elements, the test for a huge angle costs more than it saves.
MIN_ELEMENTS = 32
# Up to here a count of quarter turns has 20 bits, so its product with 33 bits of pi is exact.
MAX_ANGLE = 1e6
# Pi / 2 as a sum of short parts, for Cody-Waite argument reduction.
_QUARTER_TURN = ("1.921fb544p0", "1.0b4611a6p-34", "1.3198a2ep-69", "1.b839a252049c1p-104")


def sin_or_cos(x: LaxExpr, primitive: str) -> LaxExpr:
    """The `sin` or `cos` of `x`, by a vectorised series where that is faster and accurate."""
    xla = x.xla
    if x.dtype != np.float64 or x.size < MIN_ELEMENTS or xla.platform != "cpu":
        return x.apply(primitive)
    largest = xla.lax.reduce(abs(x).bits.array, np.int64(0), xla.lax.max, range(len(x.shape)))
    result = xla.lax.cond(
        largest < np.float64(MAX_ANGLE).view(np.int64),
        lambda angle: _by_series(LaxExpr(xla, angle), primitive == "cos").array,
        getattr(xla.lax, primitive),
        x.array,
    )
    return LaxExpr(xla, result)


def _by_series(x: LaxExpr, is_cosine: bool) -> LaxExpr:
    """Reduce the angle to within an eighth of a turn, and sum the series of its quadrant."""
    size = abs(x)
    turns = (size * (2 / math.pi) + 0.5).apply("floor")
    rest = size
    for part in _QUARTER_TURN:
        rest = rest - turns.apply("mul", float.fromhex(part))
    square = rest.apply("mul", rest)
    sine = rest + rest.apply("mul", square).apply("mul", _series(square, 3))
    cosine = square.apply("mul", _series(square, 2)) + 1
    quarter = turns.astype(np.int32).astype(np.int64) + int(is_cosine)
    bits = where((quarter & 1).equals(0), sine, cosine).bits ^ ((quarter & 2) << 62)
    return (bits if is_cosine else bits ^ (x.bits & np.iinfo(np.int64).min)).view(x.dtype)


def _series(square: LaxExpr, first: int) -> LaxExpr:
    """The Taylor terms from the power `first` on, over that power."""
    *others, last = [(-1) ** (n // 2) / math.factorial(n) for n in range(first, 19, 2)]
    total = square.like(last)
    for coefficient in reversed(others):
        total = square.apply("mul", total) + coefficient
    return total
