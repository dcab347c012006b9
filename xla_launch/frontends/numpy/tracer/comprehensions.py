"""Tracing comprehensions: unrolled if they are short, and otherwise as a loop that fills rows."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from xla_launch.frontends.numpy.rules.access import iteration
from xla_launch.frontends.numpy.rules.numeric.operands import fixed_data, is_host
from xla_launch.frontends.numpy.source.syntax import summarize
from xla_launch.frontends.numpy.state import paths, sizes
from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic import refusal, values
from xla_launch.frontends.numpy.symbolic.emitter import INT
from xla_launch.frontends.numpy.symbolic.frames import Frame
from xla_launch.frontends.numpy.symbolic.hints import Restart
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.values import Buffer, IterableValue, Rows, Value
from xla_launch.frontends.numpy.symbolic.views import View
from xla_launch.frontends.numpy.tracer import expressions, loops, names, statements
from xla_launch.graph import TensorType

Comprehension = ast.ListComp | ast.GeneratorExp

MAX_ROWS_BYTES = 1 << 26
_CHANGED = "an array is changed after it became an item of a list"


def evaluate(t: Trace, frame: Frame, node: Comprehension) -> Value:
    """Trace a list comprehension, or a generator expression that is consumed at once."""
    clauses = node.generators
    if any(clause.is_async for clause in clauses):
        raise refusal.unsupported_syntax("an async comprehension is not compiled")
    targets = frozenset(summarize(clause.target for clause in clauses).bound)
    inner = frame.nested(t.scope.depth, node, None, targets)
    source = iteration.iterable_of(t, expressions.evaluate(t, frame, clauses[0].iter))
    is_short = isinstance(source.count, int) and source.count <= iteration.MAX_UNPACKED_ITEMS
    may_roll = len(clauses) == 1 and source.indexable and inner.call_path not in t.hints.unrolled
    kind = list if isinstance(node, ast.ListComp) else tuple
    result: Value
    if not may_roll or (is_short and inner.call_path not in t.hints.rolled):
        result = values.TupleValue(_unrolled(t, inner, node, source, may_roll), kind)
    elif is_short and not clauses[0].ifs:
        result = _numbers(t, inner, node, source)
    else:
        result = _RowFiller(t, inner, node, source).fill()
    names.forget(t, inner)
    return result


def _numbers(t: Trace, frame: Frame, node: Comprehension, source: IterableValue) -> Value:
    """Return the few numbers of a costly comprehension, which is unrolled if a loop will not do."""
    try:
        rows = _RowFiller(t, frame, node, source).fill()
        items = iteration.unpack(t, rows)
        return values.TupleValue(items, list) if isinstance(node, ast.ListComp) else rows
    except refusal.Refused:
        t.hints.unrolled.add(frame.call_path)
        raise Restart from None


def _unrolled(
    t: Trace, frame: Frame, node: Comprehension, first: IterableValue, may_roll: bool
) -> tuple[Value, ...]:
    """Trace each item in line, and return them all."""
    clauses = node.generators

    def produce(level: int) -> Iterator[Value]:
        if level == len(clauses):
            yield expressions.evaluate(t, frame, node.elt)
            return
        clause = clauses[level]
        source = expressions.evaluate(t, frame, clause.iter) if level else replace(first)
        for item in iteration.one_by_one(t, source):
            t.count_statement()
            statements.assign(t, frame, clause.target, item)
            if all(holds(condition) for condition in clause.ifs):
                yield from produce(level + 1)

    def holds(condition: ast.expr) -> bool:
        result = expressions.test(t, frame, condition)
        if isinstance(result, bool):
            return result
        if may_roll:
            t.hints.rolled.add(frame.call_path)
            raise Restart
        raise refusal.varying_shape("the length of a filtered list is known only at run time")

    # A generator's consumer sees each array as it was when yielded, not as it is at the end.
    result, contents, first_step = [], [], t.g.steps_built
    for item in produce(0):
        result.append(item)
        if may_roll and values.number_kind(item) and isinstance(first.count, int):
            expected_steps = (t.g.steps_built - first_step) * first.count // len(result)
            if expected_steps > loops.MAX_UNROLLED_STEPS and first.count > 2 and not clauses[0].ifs:
                t.hints.rolled.add(frame.call_path)
                raise Restart
        contents += [(buffer, t.contents(buffer)) for buffer in values.buffers_in(item)]
    if isinstance(node, ast.GeneratorExp) and any(t.contents(b) is not x for b, x in contents):
        raise refusal.aliasing("a generator changes an array that it has already given out")
    return tuple(result)


class _RowFiller:
    """The loop of a comprehension, which copies each item into the next row of one tensor."""

    def __init__(self, t: Trace, frame: Frame, node: Comprehension, source: IterableValue) -> None:
        self.t, self.frame = t, frame
        capacity = sizes.capacity(t, source.count)
        if not capacity:
            raise refusal.varying_shape("the number of items is known only at run time")
        self._comprehension, self._source, self._capacity = node, source, capacity
        self._depth = t.scope.depth
        self._count = self._new_buffer(type_of(INT))
        self._rows: Buffer | None = None
        self._kind: type | None = None
        # The arrays from outside the loop that are items, or of which items are views.
        self._shown: list[Buffer] = []

    def fill(self) -> Rows:
        """Trace the loop, and return the list that it makes."""
        t, tests = self.t, self._comprehension.generators[0].ifs
        before, node = dict(t.scope.written), _as_loop(self._comprehension)
        loop = loops.LoopTracer(t, self.frame, node, self._source, partial(self._add_if, tests))
        loop.compile(self._source.count)
        if self._rows is None:
            raise refusal.varying_shape("no item of this list can be compiled")
        if any(t.scope.written.get(x) is not before.get(x) for x in self._shown):
            raise refusal.aliasing(_CHANGED)
        count = self._source.count
        if tests:
            count = t.ints.bounded(t.contents(self._count), (0, self._capacity))
        rows, kind = t.contents(self._rows), self._kind

        def item(k: Index) -> Value:
            if kind is None:
                raise refusal.varying_shape("a list of arrays has a length known only at run time")
            return t.scalar(t.g.reshape(t.g.slice(rows, [k], [1]), ()), kind)

        shown = tuple((x, t.contents(x)) for x in self._shown)
        return Rows(count, item, kind=list, symbol=rows, item_kind=kind, shown=shown)

    def _add_if(self, tests: list[ast.expr]) -> None:
        t = self.t
        if tests:
            holds = expressions.test(t, self.frame, tests[0])
            paths.branch(t, holds, partial(self._add_if, tests[1:]), lambda: None)
        else:
            self._add(expressions.evaluate(t, self.frame, self._comprehension.elt))

    def _add(self, item: Value) -> None:
        """Store the item in the next row, on the current path."""
        t, g = self.t, self.t.g
        kinds = {values.number_kind(option) for _, option in values.options_of(item)}
        if len(kinds) > 1:
            raise refusal.unstable_type("the items of a list differ in type")
        if any(is_host(part, list) for part in values.parts(item)):
            raise refusal.aliasing("a list that may change is an item of one of varying length")
        x = fixed_data(t, item).symbol
        type_ = type_of(x.dtype, (self._capacity, *x.shape))
        if type_.nbytes > MAX_ROWS_BYTES:
            raise refusal.too_large("a list would take too much memory")
        for buffer in _arrays_shown(item):
            if buffer.depth > self._depth:
                buffer.frozen = _CHANGED
            else:
                self._shown.append(buffer)
        self._rows, self._kind = self._new_buffer(type_), kinds.pop()
        rows = t.contents(self._rows)
        corner: list[Index] = [t.advance(self._count, 1), *(0 for _ in x.shape)]
        x = g.reshape(x, (1, *x.shape))
        x = g.select(t.path.condition, x, g.slice(rows, corner, x.shape))
        t.write(self._rows, g.update_slice(rows, x, corner))

    def _new_buffer(self, type_: TensorType) -> Buffer:
        """Allocate zeros just ahead of the loop."""
        zeros = self.t.g.at_top(partial(self.t.g.zeros, type_))
        return Buffer(type_, View.whole(type_.shape, None), self._depth, True, initial=zeros)


def _arrays_shown(item: Value) -> list[Buffer]:
    """Return the buffers of the arrays in an item, and of those in its lists of varying length."""
    lists = [part for part in values.parts(item) if isinstance(part, Rows)]
    return [*values.buffers_in(item), *(buffer for rows in lists for buffer, _ in rows.shown)]


def _as_loop(node: Comprehension) -> ast.For:
    """Return the `for` statement of a comprehension. It is kept, since hints go by its identity."""
    if "loop" not in vars(node):
        clause = node.generators[0]
        body: list[ast.stmt] = [ast.Expr(x) for x in (*clause.ifs, node.elt)]
        vars(node)["loop"] = ast.copy_location(ast.For(clause.target, clause.iter, body, []), node)
    loop: ast.For = vars(node)["loop"]
    return loop
