"""The built-in `sum`, which from Python 3.12 carries the rounding errors of floats along.

It has a stage for ints, then one for floats, then one for complex numbers. A stage runs if the
total so far is of exactly its type, and ends at the first item that it does not take. That item is
added with `+`, and so are all that are left after the last stage.
"""

from __future__ import annotations

import ast
import math
from collections import deque
from collections.abc import Sequence
from functools import partial, reduce

import numpy as np

from xla_launch.frontends.numpy.rules.access import iteration
from xla_launch.frontends.numpy.rules.numeric import operators
from xla_launch.frontends.numpy.rules.numeric.operands import ZERO
from xla_launch.frontends.numpy.state import fp_checks, paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import FLOAT, Emitter
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_call
from xla_launch.frontends.numpy.symbolic.values import Rows, Value, number_kind, options_of
from xla_launch.ops.builder import Symbol

# The types of item whose errors this Python keeps. Adding 1 to 1e16 changes nothing otherwise.
_COMPENSATED = {kind for kind in (int, float, complex) if sum([1e16, *[kind(1)] * 3]) != 1e16}
# For each stage, the types of item that it takes.
_STAGES: dict[type, set[type]] = {int: {bool, int}, float: {bool, int, float}}
if complex in _COMPENSATED:
    _STAGES[complex] = {bool, int, float, np.float64, complex}
# Terms whose type depends on the path taken are summed once for each combination of types.
MAX_COMBINATIONS = 16


def builtin_sum(t: Trace, start: Value, *items: Value) -> Value:
    """Trace `sum(items, start)`."""
    if not _is_compensated(items if start is ZERO else (start, *items)):
        return reduce(partial(operators.apply, t, ast.Add), items, start)
    if math.prod(len(options_of(term)) for term in (start, *items)) > MAX_COMBINATIONS:
        raise unsupported_call("the types of many terms of a `sum` depend on the branches taken")
    return paths.distribute(t, partial(_in_stages, t), start, *items)


def sum_of_rows(t: Trace, start: Value, rows: Rows) -> Value:
    """Trace `sum(rows)`, without unrolling it if they are floats that Python adds plainly."""
    g, x, kind = t.g, rows.symbol, rows.item_kind
    if start is not ZERO or kind not in (float, np.float64, np.float32) or kind in _COMPENSATED:
        return builtin_sum(t, start, *iteration.unpack(t, rows))
    terms = g.select(
        g.op("Less", g.positions(x.shape[0]), g.symbol(rows.count)), x, g.zeros(x.type)
    )
    total = g.reshape(g.op("Fold", g.reshape(terms, (1, *x.shape, 1)), is_product=False), ())
    t.deopt_if(fp_checks.not_finite(g, total))
    is_empty = t.ints.less(rows.count, 1)
    return paths.choose(t, [(is_empty, ZERO), (g.negate(is_empty), t.scalar(total, kind))])


def _is_compensated(terms: Sequence[Value]) -> bool:
    """Whether any rounding error may be carried along. With two terms that changes nothing."""
    kinds = [{number_kind(x) for _, x in options_of(term)} for term in terms]
    stages = _COMPENSATED - {int} & set().union(*kinds)
    return any(sum(bool(kind & _STAGES[stage]) for kind in kinds) > 2 for stage in stages)


def _in_stages(t: Trace, total: Value, *items: Value) -> Value:
    add, left = partial(operators.apply, t, ast.Add), deque(items)
    for kind, taken in _STAGES.items():
        if number_kind(total) is not kind:
            continue
        run = []
        while left and number_kind(left[0]) in taken:
            run.append(left.popleft())
        if kind is int:
            for item in run:
                # This stage also ends at an int of more than 64 bits, which is left to Python.
                t.number(item)
                t.number(total := add(total, item))
        else:
            total = t.scalar(_compensated(t, total, run), kind)
        if left:
            total = add(total, left.popleft())
    return reduce(add, left, total)


def _compensated(t: Trace, start: Value, items: Sequence[Value]) -> Symbol:
    """The sum of a float or complex `start` and the items, with each part added up by itself."""
    g = t.g
    sums = [_Accumulator(g, part) for part in _parts(t, start)]
    for item in items:
        keeps_error = int in _COMPENSATED or number_kind(item) not in _STAGES[int]
        for accumulator, part in zip(sums, _parts(t, item), strict=False):
            accumulator.add(part, keeps_error)
    totals = [accumulator.result() for accumulator in sums]
    return g.op("Complex", *totals) if len(totals) > 1 else totals[0]


def _parts(t: Trace, number: Value) -> list[Symbol]:
    x = t.number(number)
    return [t.g.op("Real", x), t.g.op("Imag", x)] if x.dtype.kind == "c" else [t.g.cast(x, FLOAT)]


class _Accumulator:
    """Neumaier's summation: a running total, and the sum of what its additions rounded away."""

    def __init__(self, g: Emitter, start: Symbol) -> None:
        self._g, self._total, self._error = g, start, g.const(0.0)

    def add(self, x: Symbol, keeps_error: bool) -> None:
        g, before = self._g, self._total
        self._total = g.op("Add", before, x)
        if keeps_error:
            is_minor = g.op("GreaterEqual", g.op("Absolute", before), g.op("Absolute", x))
            larger, smaller = g.select(is_minor, before, x), g.select(is_minor, x, before)
            lost = g.op("Add", g.op("Subtract", larger, self._total), smaller)
            self._error = g.op("Add", self._error, lost)

    def result(self) -> Symbol:
        """The corrected total. One that is `-0.0` or infinite stays so."""
        g, error = self._g, self._error
        counts = g.both(g.op("NotEqual", error, g.const(0.0)), g.op("Isfinite", error))
        return g.select(counts, g.op("Add", self._total, error), self._total)
