"""Choosing few tensors to check, so that no floating-point error goes unseen.

This is a backward dataflow analysis. An element is *observed* if a NaN or an infinity in it is
sure to reach a checked element. A possible error that is not observed gets a check of its own.
"""

from __future__ import annotations

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

import numpy as np

from xla_launch.frontends.numpy.state.scope import DeferredCheck, Scope
from xla_launch.frontends.numpy.symbolic.emitter import Condition, Emitter, made_by
from xla_launch.frontends.numpy.symbolic.windows import valid_lanes
from xla_launch.ops.array.movement import Movement, any_over_broadcast
from xla_launch.ops.builder import Step, Symbol
from xla_launch.ops.calls.layouts import lengths_of
from xla_launch.ops.pointwise.elementwise import Elementwise

# A set of elements: a bool array, or None for all of them.
Elements: TypeAlias = np.ndarray | None
# The elements that are observed wherever each condition holds.
Marks: TypeAlias = dict[Condition, Elements]

# Larger tensors are tracked whole or not at all.
MAX_MASK_ELEMENTS = 1 << 22
# The most conditions tracked for one tensor.
MAX_CONDITIONS = 4
# The most rounds of the search for a loop's fixed point.
MAX_ROUNDS = 6
# The largest float64 whose exponential is finite.
_MAX_EXPONENT = 709.782712893384


def is_finite(g: Emitter, x: Symbol) -> Condition:
    """The condition that `x` is finite. A lone `exp` or `log` need not be computed for that."""
    if not x.shape and x.dtype == np.float64:
        if made_by(x, "Exp"):
            return g.op("LessEqual", x.step.inputs[0], g.const(_MAX_EXPONENT))
        if made_by(x, "Log"):
            operand = x.step.inputs[0]
            return g.both(g.op("Less", g.const(0.0), operand), g.op("Isfinite", operand))
    return g.op("Isfinite", x)


class CheckPlacement:
    """Places the deferred floating-point checks of one trace.

    `inherited` holds, for each finished loop, what it observes of its own inputs.
    """

    def __init__(self, g: Emitter) -> None:
        self.g = g
        self.inherited: dict[Step, list[DeferredCheck]] = {}

    def fp_error(self, scope: Scope, checked: Mapping[Symbol, Elements]) -> Condition:
        """The condition that the scope had an error, unless that shows in `checked`."""
        g, walk = self.g, self._walk(scope, checked.items())
        errors = list(scope.fp_errors)
        for symbol, where, _ in walk.needs_own_check:
            if isinstance(where, Symbol) and where.shape:
                errors.append(g.negate(g.op("FiniteWhere", symbol, where)))
            else:
                finite = g.op("AllFinite", symbol) if symbol.shape else is_finite(g, symbol)
                errors.append(g.both(where, g.negate(finite)))
        return g.any_of(errors)

    def checked_after_loop(
        self, scope: Scope, carried: Sequence[tuple[Symbol, Symbol]]
    ) -> dict[Symbol, Elements]:
        """The elements of each carried tensor that need only be checked once the loop has ended.

        `carried` pairs a tensor at the start of an iteration with the one at its end. A NaN in
        these elements is still in one of them an iteration later, or else is seen on the way.
        """
        ends = {phi: end for phi, end in carried if phi.dtype.kind in "fc" and phi.type.size}
        sunk: dict[Symbol, Elements] = dict.fromkeys(ends if scope.deferred_checks else ())
        for _ in range(MAX_ROUNDS):
            marks = self._walk(scope, [(ends[phi], m) for phi, m in sunk.items()]).marks
            found = {phi: marks[phi][True] for phi in sunk if True in marks.get(phi, {})}
            if all(phi in found and _includes(found[phi], m) for phi, m in sunk.items()):
                return sunk
            narrowed = {phi: _intersection(sunk[phi], m) for phi, m in found.items()}
            sunk = {phi: m for phi, m in narrowed.items() if m is None or m.any()}
        return {}

    def _walk(self, scope: Scope, checked: Iterable[tuple[Symbol, Elements]]) -> _BackwardWalk:
        walk = _BackwardWalk(self.g, scope.deferred_checks)
        for symbol, elements in checked:
            walk.mark(symbol, True, elements)
        for step in walk.steps():
            for output in step.outputs:
                walk.check_if_unobserved(output)
            if step.serial < scope.first_serial:
                continue
            for symbol, where, elements in self.inherited.get(step, ()):
                walk.mark(symbol, where, elements)
            for where, elements in list(walk.marks.get(step.outputs[0], {}).items()):
                for operand in _propagate(self.g, step, where, elements):
                    walk.mark(*operand)
        return walk


class _BackwardWalk:
    """The state of one run of the analysis: a worklist of steps, and what is observed."""

    def __init__(self, g: Emitter, deferred: Iterable[DeferredCheck]) -> None:
        self.g = g
        self.marks: dict[Symbol, Marks] = {}
        self.needs_own_check: list[DeferredCheck] = []
        self._deferred: dict[Symbol, list[DeferredCheck]] = {}
        self._queue: list[tuple[int, Step]] = []
        self._queued: set[Step] = set()
        for check in deferred:
            self._deferred.setdefault(check.symbol, []).append(check)
            self._visit(check.symbol.step)

    def steps(self) -> Iterator[Step]:
        """Each step after all its readers."""
        while self._queue:
            yield heapq.heappop(self._queue)[1]

    def mark(self, symbol: Symbol, where: Condition, elements: Elements) -> None:
        """Record that these elements of a tensor are observed wherever the condition holds."""
        if symbol.dtype.kind not in "fc" or where is False:
            return
        if elements is not None and not elements.any():
            return
        self._visit(symbol.step)
        marks = self.marks.setdefault(symbol, {})
        if where in marks:
            elements = _union(marks[where], elements)
        elif where is not True and len(marks) >= MAX_CONDITIONS:
            return
        marks[where] = None if elements is None or elements.all() else elements
        is_scalar_condition = isinstance(where, Symbol) and not where.shape
        if is_scalar_condition and (other := self.g.negate(where)) in marks:
            self.mark(symbol, True, _intersection(marks[where], marks[other]))
        if marks.get(True, False) is None:
            self.marks[symbol] = {True: None}

    def check_if_unobserved(self, symbol: Symbol) -> None:
        """Give a check of its own to each possible error in the tensor that is not observed."""
        for check in self._deferred.get(symbol, ()):
            if not any(
                _implies(check.where, where) and _includes(elements, check.elements)
                for where, elements in self.marks.get(symbol, {}).items()
            ):
                self.needs_own_check.append(check)
                self.mark(symbol, check.where, None)

    def _visit(self, step: Step) -> None:
        if step not in self._queued:
            self._queued.add(step)
            heapq.heappush(self._queue, (-step.serial, step))


def _propagate(
    g: Emitter, step: Step, where: Condition, elements: Elements
) -> Iterator[DeferredCheck]:
    """What is observed of a step's operands, given what is observed of its result."""
    op, inputs, result = step.op, step.inputs, step.outputs[0]
    if not result.type.size:
        return
    if op.name in ("Select", "Where"):
        for symbol, chosen in ((inputs[1], inputs[0]), (inputs[2], g.negate(inputs[0]))):
            if symbol.shape == result.shape:
                yield DeferredCheck(symbol, g.both(where, chosen), elements)
    elif isinstance(op, Elementwise) or op.name == "Taint":
        is_float_cast = op.name == "Cast" and inputs[0].dtype.kind == "f"
        for position in (0,) if is_float_cast else op.propagates_nan:
            x = inputs[position]
            source = None if elements is None else any_over_broadcast(elements, x.shape)
            yield DeferredCheck(x, where, source)
    elif isinstance(where, Symbol) and where.shape:
        return  # Such a condition goes by position, which the other ops do not keep.
    elif elements is None and (op.name == "Concatenate" or _extremum_propagates(step)):
        yield from (DeferredCheck(x, where) for x in inputs)
    else:
        if elements is None:
            yield from _parts_read(g, step, where)
        whole = elements is None and 0 in op.propagates_nan
        fits_masks = inputs and max(result.type.size, inputs[0].type.size) <= MAX_MASK_ELEMENTS
        if isinstance(op, Movement) and not whole and fits_masks:
            marked = np.ones(result.shape, bool) if elements is None else elements
            known = [x.type if x.constant is None else x.constant for x in inputs]
            for position, source in op.preimage(step.node, marked, *known).items():
                yield DeferredCheck(inputs[position], where, source)


def _parts_read(g: Emitter, step: Step, where: Condition) -> Iterator[DeferredCheck]:
    """What is observed of the operands that propagate NaNs, if all of the result is."""
    inputs, has_layouts = step.inputs, "layouts" in step.node.attrs
    lengths = lengths_of(step.node, inputs) if has_layouts else [{} for _ in inputs]
    if step.op.name == "MatMul" and _may_skip_operand(step, lengths):
        return
    for position in step.op.propagates_nan:
        x, own = inputs[position], lengths[position]
        lanes = valid_lanes(g, x.shape, tuple(map(own.get, range(len(x.shape)))))
        yield DeferredCheck(x, g.both(where, lanes))


def _may_skip_operand(step: Step, lengths: Sequence[Mapping[int, Symbol]]) -> bool:
    """Whether a matrix product may leave one of its operands unread."""
    left, right = (x.shape for x in step.inputs[:2])
    if lengths[0].keys() - {len(left) - 1} or lengths[1].keys() - {max(len(right) - 2, 0)}:
        return True  # The result may be empty.
    # `np.dot` gives a single factor to BLAS's axpy, which does nothing for a zero.
    may_scale = "function" in step.node.attrs and (left[-1] == 1 or bool(lengths[0]))
    return may_scale and step.outputs[0].type.size > 1


def _extremum_propagates(step: Step) -> bool:
    """Whether the step is a maximum or minimum whose operand lacks the infinity it would hide."""
    if step.op.name not in ("Max", "Min"):
        return False
    x = step.inputs[0]
    only_nan = made_by(x, "Taint") and x.step.inputs[0] is x.step.inputs[1]
    return only_nan or (step.op.name == "Max" and made_by(x, "Absolute"))


def _implies(a: Condition, b: Condition) -> bool:
    """Whether `b` is sure to hold wherever `a` does."""
    if a is b or b is True or a is False:
        return True
    parts = a.step.inputs if isinstance(a, Symbol) and made_by(a, "LogicalAnd") else ()
    return any(_implies(part, b) for part in parts)


def _includes(a: Elements, b: Elements) -> bool:
    return a is None or (b is not None and bool((a | ~b).all()))


def _union(a: Elements, b: Elements) -> Elements:
    return None if a is None or b is None else np.asarray(a | b)


def _intersection(a: Elements, b: Elements) -> Elements:
    return b if a is None else a if b is None else np.asarray(a & b)
