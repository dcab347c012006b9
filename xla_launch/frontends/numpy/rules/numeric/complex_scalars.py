"""Arithmetic on single complex numbers, which rounds differently from NumPy's array loops."""

from __future__ import annotations

import sys
from functools import cache
from typing import Any

from xla_launch.frontends.numpy.state import fp_checks
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import FLOAT
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_type
from xla_launch.frontends.numpy.symbolic.values import STORAGE
from xla_launch.ops.builder import Symbol

# Earlier versions first give a real operand an imaginary part of zero, which changes the sign of
# some zeros, and so the side of a branch cut.
_KEEPS_OPERANDS_REAL = sys.version_info >= (3, 14)
MAX_WRITTEN_EXPONENT = 16
# NumPy starts the chain for a higher power from one, which changes the sign of some zeros.
MAX_DIRECT_EXPONENT = 3


def apply_python(t: Trace, op: str, *operands: Symbol) -> Symbol:
    """An operator on Python's numbers, of which at least one is complex."""
    g, is_mixed = t.g, any(x.dtype.kind != "c" for x in operands)
    if op in ("Multiply", "Divide", "Power"):
        _require_separate_roundings(complex)
    if is_mixed and _KEEPS_OPERANDS_REAL and op in ("Add", "Subtract", "Multiply", "Divide"):
        x, y = (z if z.dtype.kind == "c" else g.cast(z, FLOAT) for z in operands)
        parts = _complex_with_real if x.dtype.kind == "c" else _real_with_complex
        return _finite(t, g.op("Complex", *parts(t, op, x, y)))
    x, *others = (g.cast(z, STORAGE[complex]) for z in operands)
    if op == "Power":
        if not (exponent := small_exponent(others[0])):
            raise unsupported_type(
                "a complex power is compiled only for small whole exponents",
                "use `np.power` on an array",
            )
        return _finite(t, _power(t, g.const(1, x.dtype), x, exponent))
    if op == "Absolute":
        return modulus(t, x)
    formula = {"Multiply": _product, "Divide": _quotient}.get(op)
    return _finite(t, formula(t, x, *others) if formula else g.op(op, x, *others))


def apply_numpy(t: Trace, op: str, x: Symbol, y: Symbol) -> Symbol:
    """The product or the power of NumPy's scalars."""
    _require_separate_roundings(x.dtype.type)
    if op == "Multiply":
        return _finite(t, _product(t, x, y))
    if not (exponent := small_exponent(y)):
        return _finite(t, fp_checks.compute(t, "Power", x, y))
    start = t.g.const(1, x.dtype) if exponent > MAX_DIRECT_EXPONENT else None
    zero, power = t.g.const(0, x.dtype), _power(t, start, x, exponent)
    return _finite(t, t.g.select(t.g.op("Equal", x, zero), zero, power))


def modulus(t: Trace, z: Symbol) -> Symbol:
    """`abs(z)`, for which both Python and NumPy's scalars call the C library."""
    return _finite(t, t.g.op("Hypot", *_parts(t, z), function="c.hypot"))


def small_exponent(exponent: Symbol) -> int | None:
    """The exponent, if it is a positive whole constant for which the products are written out."""
    value = exponent.constant
    is_small = value is not None and value.item() in range(1, MAX_WRITTEN_EXPONENT + 1)
    return int(value.real) if value is not None and is_small else None


def _require_separate_roundings(kind: type) -> None:
    """Refuse numbers whose arithmetic was compiled with fused multiply-adds, as is usual on Arm."""
    if _is_contracted(kind):
        raise unsupported_type(
            "this machine fuses the products in the arithmetic of complex numbers",
            "keep the complex numbers in arrays",
        )


@cache
def _is_contracted(kind: Any) -> bool:
    z = kind(0.1 + 0.1j)
    return bool((z * z).real)  # Two equal products cancel only if both are rounded.


def _power(t: Trace, start: Symbol | None, base: Symbol, exponent: int) -> Symbol:
    """`start * base**exponent`, multiplied in the order that NumPy and Python use."""
    power = start
    for position, bit in enumerate(reversed(f"{exponent:b}")):
        base = _product(t, base, base) if position else base
        if bit == "1":
            power = base if power is None else _product(t, power, base)
    assert power is not None
    return power


def _finite(t: Trace, result: Symbol) -> Symbol:
    """Leave a result that is not finite to Python, whose versions differ in their rules for it."""
    if result.dtype.kind != "b":
        t.deopt_if(fp_checks.not_finite(t.g, result))
    return result


def _complex_with_real(t: Trace, name: str, z: Symbol, x: Symbol) -> tuple[Symbol, Symbol]:
    """The real and imaginary parts of the op `name` on a complex and a real number."""
    op, (a, b) = t.g.op, _parts(t, z)
    return op(name, a, x), b if name in ("Add", "Subtract") else op(name, b, x)


def _real_with_complex(t: Trace, name: str, x: Symbol, z: Symbol) -> tuple[Symbol, Symbol]:
    """The real and imaginary parts of the op `name` on a real and a complex number."""
    g, op, (c, d) = t.g, t.g.op, _parts(t, z)
    if name == "Subtract":
        return op(name, x, c), op("Negative", d)
    if name != "Divide":
        return _complex_with_real(t, name, z, x)
    real_is_larger, ratio, scale = _divisor(t, z)
    scaled = op("Multiply", x, ratio)
    real, imag = g.select(real_is_larger, x, scaled), g.select(real_is_larger, scaled, x)
    return op("Divide", real, scale), op("Divide", op("Negative", imag), scale)


def _parts(t: Trace, z: Symbol) -> tuple[Symbol, Symbol]:
    return t.g.op("Real", z), t.g.op("Imag", z)


def _product(t: Trace, x: Symbol, y: Symbol) -> Symbol:
    op, (a, b), (c, d) = t.g.op, _parts(t, x), _parts(t, y)
    real = op("Subtract", op("Multiply", a, c), op("Multiply", b, d))
    return op("Complex", real, op("Add", op("Multiply", a, d), op("Multiply", b, c)))


def _divisor(t: Trace, z: Symbol) -> tuple[Symbol, Symbol, Symbol]:
    """For Smith's method: whether the real part is the larger, the parts' ratio, and the scale."""
    g, op, (c, d) = t.g, t.g.op, _parts(t, z)
    real_is_larger = op("GreaterEqual", op("Absolute", c), op("Absolute", d))
    large, small = g.select(real_is_larger, c, d), g.select(real_is_larger, d, c)
    ratio = op("Divide", small, large)
    return real_is_larger, ratio, op("Add", large, op("Multiply", small, ratio))


def _quotient(t: Trace, x: Symbol, y: Symbol) -> Symbol:
    """`x / y` by Smith's method, as in CPython."""
    g, op, (a, b) = t.g, t.g.op, _parts(t, x)
    real_is_larger, ratio, scale = _divisor(t, y)
    a_scaled, b_scaled = op("Multiply", a, ratio), op("Multiply", b, ratio)
    real = g.select(real_is_larger, op("Add", a, b_scaled), op("Add", a_scaled, b))
    imag = g.select(real_is_larger, op("Subtract", b, a_scaled), op("Subtract", b_scaled, a))
    return op("Complex", op("Divide", real, scale), op("Divide", imag, scale))
