"""Arithmetic on single complex numbers, which rounds otherwise than NumPy's array loops do."""

from __future__ import annotations

from xla_launch.frontends.numpy.model import events
from xla_launch.frontends.numpy.model.refusal import unsupported_type
from xla_launch.frontends.numpy.model.trace import Trace
from xla_launch.frontends.numpy.semantics.ufuncs import MAX_COMPLEX_EXPONENT
from xla_launch.ops.builder import Tensor


def apply(t: Trace, op: str, *operands: Tensor) -> Tensor:
    """Results that are not finite are left to Python: each version has its own rules for them."""
    g = t.g
    if op == "Multiply":
        result = _product(t, *operands)
    elif op == "Divide":
        result = _quotient(t, *operands)
    elif op == "Power":
        result = _power(t, *operands)
    elif op == "Absolute":
        result = g.op("Hypot", *_parts(t, operands[0]))
    else:
        result = g.op(op, *operands)
    if result.dtype.kind != "b":
        t.stop_if(events.not_finite(g, result))
    return result


def _parts(t: Trace, z: Tensor) -> tuple[Tensor, Tensor]:
    return t.g.op("Real", z), t.g.op("Imag", z)


def _product(t: Trace, x: Tensor, y: Tensor) -> Tensor:
    op, (a, b), (c, d) = t.g.op, _parts(t, x), _parts(t, y)
    real = op("Subtract", op("Multiply", a, c), op("Multiply", b, d))
    return op("Complex", real, op("Add", op("Multiply", a, d), op("Multiply", b, c)))


def _quotient(t: Trace, x: Tensor, y: Tensor) -> Tensor:
    """Smith's method, which divides by the larger part of the divisor first."""
    g, op, (a, b), (c, d) = t.g, t.g.op, _parts(t, x), _parts(t, y)
    real_is_larger = op("GreaterEqual", op("Absolute", c), op("Absolute", d))
    large, small = g.select(real_is_larger, c, d), g.select(real_is_larger, d, c)
    ratio = op("Divide", small, large)
    scale = op("Add", large, op("Multiply", small, ratio))
    a_scaled, b_scaled = op("Multiply", a, ratio), op("Multiply", b, ratio)
    real = g.select(real_is_larger, op("Add", a, b_scaled), op("Add", a_scaled, b))
    imag = g.select(real_is_larger, op("Subtract", b, a_scaled), op("Subtract", b_scaled, a))
    return op("Complex", op("Divide", real, scale), op("Divide", imag, scale))


def _power(t: Trace, base: Tensor, exponent: Tensor) -> Tensor:
    known = exponent.constant
    if known is None or known.item() not in range(1, MAX_COMPLEX_EXPONENT + 1):
        raise unsupported_type("a complex power is compiled only for small whole exponents")
    power = None
    for position, bit in enumerate(reversed(f"{int(known.real):b}")):
        base = _product(t, base, base) if position else base
        if bit == "1":
            power = base if power is None else _product(t, power, base)
    assert power
    return power
