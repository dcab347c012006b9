"""Emitting an op with the checks that tell when NumPy would have warned of a floating-point error.

By default the checks are deferred: any NaN or infinity that an op makes or passes on counts as an
error, and `fp_check_placement` looks for them in few places. A precise trace checks each op
exactly, for data that holds such values on purpose.
"""

from __future__ import annotations

from collections.abc import Sequence

from xla_launch.frontends.numpy.state.fp_check_placement import is_finite
from xla_launch.frontends.numpy.state.scope import DeferredCheck
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import Condition, Emitter
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_type
from xla_launch.graph import Attribute
from xla_launch.ops.array.movement import Movement
from xla_launch.ops.builder import Symbol
from xla_launch.ops.pointwise.elementwise import Elementwise
from xla_launch.ops.registry import OPS

# How many rearrangements `is_suspect` looks through. Missing one only costs an explicit check.
SEARCH_STEPS = 24


def compute(
    t: Trace, name: str, *inputs: Symbol, lanes: Condition = True, **attrs: Attribute
) -> Symbol:
    """Emit an op and its checks. `lanes` marks the elements that NumPy would compute."""
    op = OPS[name]
    if not op.accepts(*(x.type for x in inputs)):
        raise unsupported_type(
            f"{name} is not compiled for {inputs[0].dtype}", "convert the operands to float64"
        )
    result = t.g.op(name, *inputs, **attrs)
    if not result.type.size:
        return result
    if flagged := op.error_predicate(t.g, result, *inputs):
        t.deopt_if(t.g.both(t.g.condition(flagged), lanes), f"{name} gets a value it warns of")
    if not t.watched or result.dtype.kind not in "fc":
        return result
    if not t.precise:
        return _defer_check(t, result, inputs, lanes)
    if op.raises_fp_errors:
        t.deopt_if(t.g.both(_exact_check(t, result, inputs), lanes))
    return result


def _defer_check(t: Trace, result: Symbol, inputs: Sequence[Symbol], lanes: Condition) -> Symbol:
    """Defer the check of a result, which is made to show any error that the op would hide."""
    op = result.step.op
    needs_check = op.raises_fp_errors
    for position, x in enumerate(inputs if isinstance(op, Elementwise) else ()):
        hidden = position not in op.propagates_nan and x.dtype == result.dtype and x.type.size > 1
        if hidden and is_suspect(t, x):
            result = t.g.op("Taint", result, x)
            needs_check = True
    return _add_deferred_check(t, result, lanes) if needs_check else result


def keep_visible(t: Trace, result: Symbol, hidden: Symbol, lanes: Condition = True) -> Symbol:
    """`result`, made NaN wherever `hidden` may show an error that would otherwise be lost."""
    if hidden.type.size <= 1 or not t.watched or not is_suspect(t, hidden):
        return result
    return _add_deferred_check(t, t.g.op("Taint", result, hidden), lanes)


def check_instead(t: Trace, summary: Symbol, source: Symbol) -> None:
    """Look for the errors of `source` in a small tensor that is sure to show them."""
    if t.watched and summary.dtype.kind == "f" and is_suspect(t, source):
        _add_deferred_check(t, summary, True)


def _add_deferred_check(t: Trace, result: Symbol, lanes: Condition) -> Symbol:
    t.suspects.add(result)
    t.scope.deferred_checks.append(DeferredCheck(result, t.g.both(t.path.condition, lanes)))
    return result


def is_suspect(t: Trace, x: Symbol) -> bool:
    """Whether `x` may hold a NaN or an infinity from an op whose check is deferred."""
    pending = [x]
    for _ in range(SEARCH_STEPS):
        if not pending:
            break
        x = pending.pop()
        if x in t.suspects:
            return True
        if isinstance(x.step.op, Movement) or x.step.op.propagates_nan:
            pending += [operand for operand in x.step.inputs if operand.dtype.kind in "fc"]
    return False


def not_finite(g: Emitter, x: Symbol) -> Condition:
    return g.negate(is_finite(g, x))


def _exact_check(t: Trace, result: Symbol, inputs: Sequence[Symbol]) -> Condition:
    """The condition that this op itself made a NaN or an infinity of which NumPy warns."""
    g, op = t.g, result.step.op
    if not isinstance(op, Elementwise) or any(x.dtype.kind == "c" for x in (result, *inputs)):
        return not_finite(g, result)
    floats = [x for x in inputs if x.dtype.kind == "f"]
    invalid = "invalid" in t.watched and g.both(
        g.op("Isnan", result), g.negate(g.any_of(g.op("Isnan", x) for x in floats))
    )
    # Past an overflow, floor division goes on to subtract infinities.
    if op.name == "FloorDivide" or not t.watched.isdisjoint(("divide", "over")):
        infinite = g.both(
            g.op("Isinf", result), g.negate(g.any_of(not_finite(g, x) for x in floats))
        )
        if "divide" not in t.watched and not op.can_overflow:
            infinite = False
        elif "divide" not in t.watched and op.pole_operand is not None:
            x = inputs[op.pole_operand]
            infinite = g.both(infinite, g.op("NotEqual", x, g.const(0, x.dtype)))
        return g.either(invalid, infinite)
    return invalid
