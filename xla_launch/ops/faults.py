"""Pieces of the graphs that detect faults. None stands for a fault that cannot happen."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_launch.ops.builder import Builder, Tensor
from xla_launch.ops.registry import OPS


def compare(g: Builder, op: str, x: Tensor, bound: Any) -> Tensor | None:
    limit = g.const(bound, x.dtype)
    known = x.constant
    if known is not None and not np.any(OPS[op].host(known, limit.constant)):  # type: ignore[attr-defined]
        return None
    return g.op(op, x, limit)


def either(g: Builder, first: Tensor | None, second: Tensor | None) -> Tensor | None:
    return g.op("LogicalOr", first, second) if first and second else first or second


def near_overflow(g: Builder, z: Tensor) -> Tensor | None:
    """Where the sum of the parts of a complex number may overflow, or a part is NaN."""
    limit = np.finfo(z.dtype).max / 2
    known = z.constant
    if known is not None and np.all((abs(known.real) < limit) & (abs(known.imag) < limit)):
        return None
    real, imag = (
        g.op("Less", g.op("Absolute", g.op(part, z)), g.const(limit)) for part in ("Real", "Imag")
    )
    return g.op("LogicalNot", g.op("LogicalAnd", real, imag))
