"""Acceptance tests, such as `random() < exp(x)`, decided by XLA's own function.

The exact function would be a call, which keeps a loop from being one kernel. An estimate decides
the same, unless the two sides all but tie. Python runs that iteration.
"""

from __future__ import annotations

import sys

from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic.emitter import FLOAT, made_by
from xla_launch.ops.builder import Symbol

# Dozens of times the rounding error of either function.
_TIE = 2e-14
# How many sums and products may lie between a draw and the comparison.
_MAX_STEPS = 4


def estimated(t: Trace, comparison: Symbol) -> Symbol:
    """The same truth, by an estimate if this compares a random number with `exp` or `log`."""
    g, sides = t.g, comparison.step.inputs
    is_ordering = made_by(comparison, "Less") or made_by(comparison, "LessEqual")
    if not (is_ordering and t.has_numpys_bits and t.rng_streams):
        return comparison
    if any(x.type != type_of(FLOAT) for x in sides) or not any(_is_random(t, x) for x in sides):
        return comparison
    left, right = estimates = [_estimate(t, x) for x in sides]
    if estimates == [*sides]:
        return comparison
    margin = g.op("Multiply", g.op("Add", g.op("Fabs", left), g.const(1.0)), g.const(_TIE))
    t.deopt_if(g.op("Less", g.op("Fabs", g.op("Subtract", left, right)), margin))
    return g.op(comparison.step.node.op, left, right)


def _estimate(t: Trace, x: Symbol) -> Symbol:
    if made_by(x, "Log") and _is_random(t, x):
        # XLA's own may take a subnormal number for zero.
        t.deopt_if(t.g.op("Less", x.step.inputs[0], t.g.const(sys.float_info.min)))
    elif not made_by(x, "Exp"):
        return x
    return t.g.op("Intrinsic", x.step.inputs[0], function=x.step.node.op.lower())


def _is_random(t: Trace, x: Symbol, steps: int = _MAX_STEPS) -> bool:
    """Whether it is made from a uniform number, and so next to never ties with another."""
    if any(x in stream.uniforms for stream in t.rng_streams.values()):
        return True
    is_passed_on = steps > 0 and x.step.node.op in ("Add", "Multiply", "Log")
    return is_passed_on and any(_is_random(t, part, steps - 1) for part in x.step.inputs)
