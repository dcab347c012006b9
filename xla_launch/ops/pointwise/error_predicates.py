"""Pieces of the graphs that `Op.error_predicate` builds. None stands for "never true"."""

from __future__ import annotations

import numpy as np

from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.pointwise.elementwise import UFUNC_OPS


def holds(g: Builder, test: np.ufunc, x: Symbol, *bounds: float) -> Symbol | None:
    """The predicate `test(x, *bounds)`, or None if `x` is a constant for which it is false."""
    known = x.constant
    if known is not None and not test(known, *(np.array(b, x.dtype) for b in bounds)).any():
        return None
    return g.op(UFUNC_OPS[test].name, x, *(g.const(b, x.dtype) for b in bounds))


def either(g: Builder, first: Symbol | None, second: Symbol | None) -> Symbol | None:
    """The disjunction of two predicates."""
    return g.op("LogicalOr", first, second) if first and second else first or second


def both(g: Builder, first: Symbol | None, second: Symbol | None) -> Symbol | None:
    """The conjunction of two predicates."""
    return first and second and g.op("LogicalAnd", first, second)


def near_overflow(g: Builder, z: Symbol) -> Symbol | None:
    """The predicate that `z` is complex, and a sum of its parts may not be finite."""
    if z.dtype.kind != "c":
        return None
    limit, known = np.finfo(z.dtype).max / 4, z.constant
    if known is not None and np.all((abs(known.real) < limit) & (abs(known.imag) < limit)):
        return None
    real, imag = (
        g.op("Less", g.op("Absolute", g.op(part, z)), g.const(limit)) for part in ("Real", "Imag")
    )
    return g.op("LogicalNot", g.op("LogicalAnd", real, imag))


def finite_near_overflow(g: Builder, z: Symbol) -> Symbol | None:
    """The predicate `near_overflow`, for a finite `z` only."""
    is_huge = near_overflow(g, z)
    return is_huge and both(g, is_huge, g.op("Isfinite", z))
