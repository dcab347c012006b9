"""Tracing past refused statements, to find all that keeps a region from being compiled.

The graph of such a trace is never used. A variable that a skipped statement would have assigned
keeps its present value as a stand-in, if that is a number or an array, and otherwise has none.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import partial

from xla_launch.frontends.numpy.rules import registry
from xla_launch.frontends.numpy.rules.definitions.applying import checkpoint
from xla_launch.frontends.numpy.source.syntax import statement_lists, summarize, summary_of
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import BOOL
from xla_launch.frontends.numpy.symbolic.frames import RESULT, Frame
from xla_launch.frontends.numpy.symbolic.refusal import Refused
from xla_launch.frontends.numpy.symbolic.values import UNBOUND, HostValue, Value
from xla_launch.frontends.numpy.tracer import calls, expressions, names, statements
from xla_launch.graph import Location
from xla_launch.metrics.events import Reason, Refusal
from xla_launch.ownership import is_our_file

TraceStatement = Callable[[Trace, Frame, ast.stmt], None]

# A stand-in may have another shape, type or identity than the real value.
_CAUSED_BY_STAND_INS = (Reason.DATA_DEPENDENT_SHAPE, Reason.UNSTABLE_TYPE, Reason.ALIASING)


class Survey:
    """What the traces of one search for obstacles share.

    - `skipped`: the statements that are passed over.
    - `blamed`: the innermost statement from which each refusal came.
    - `callees`: the refusals of other calls in the statements that were passed over.
    - `guessed`: the variables that those statements would have assigned.
    - `side_exits`: those of the last trace that got as far as a statement.
    """

    def __init__(self) -> None:
        self.skipped: set[ast.stmt] = set()
        self.blamed: dict[Refusal, ast.stmt] = {}
        self.callees: dict[Refusal, bool] = {}
        self.guessed: set[str] = set()
        self.side_exits: list[Refused] = []
        self._single_passes: dict[ast.stmt, ast.For] = {}

    def statement(self, t: Trace, frame: Frame, node: ast.stmt, trace: TraceStatement) -> None:
        """Trace a statement, or pass over it if it is an obstacle or depends on one."""
        self.side_exits = t.side_exits
        if is_our_file(frame.file) or node in self._single_passes.values():
            return trace(t, frame, node)
        if node not in self.skipped:
            roll_back = checkpoint(t)
            try:
                return trace(t, frame, node)
            except Refused as refusal:
                if not self._is_consequence(refusal, node):
                    if not _leaves_region(frame, node):
                        self.blamed.setdefault(refusal.record(_place(frame, node)), node)
                    raise
            roll_back()
        return self._pass_over(t, frame, node)

    def _is_consequence(self, refusal: Refused, node: ast.stmt) -> bool:
        """Whether the statement may be refused only because an earlier one was passed over."""
        if not self.skipped or isinstance(node, ast.Raise):
            return False
        if refusal.reason is Reason.WOULD_RAISE:  # As when a variable has no value.
            return refusal.location is None
        reads_guess = not self.guessed.isdisjoint(summarize(_own_parts(node)).read)
        return reads_guess and refusal.location is None and refusal.reason in _CAUSED_BY_STAND_INS

    def _pass_over(self, t: Trace, frame: Frame, node: ast.stmt) -> None:
        """Go on as if the statement had run, and into the blocks that it holds."""
        own = _own_parts(node)
        for call in (x for part in own for x in _certain_calls(part)):
            self._try_callee(t, frame, call, _place(frame, node))
        blocks = [getattr(*place) for place in statement_lists(node)]
        is_definition = isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef)
        bound = (summarize(own) if blocks and not is_definition else summary_of(node)).bound
        for name in sorted(bound):
            self.guessed.add(name)
            if not _is_numeric(paths.load(t, names.slot_of(t, frame, name))):
                names.store(t, frame, name, UNBOUND)
        run = partial(statements.run, t, frame)
        if isinstance(node, ast.Return):
            t.store(frame.local(RESULT), UNBOUND)
            statements.leave_function(t, frame)
        elif isinstance(node, ast.For | ast.While):
            run([self._single_pass(node)])
        elif isinstance(node, ast.With | ast.Try | ast.TryStar):
            run([*node.body, *getattr(node, "orelse", ()), *getattr(node, "finalbody", ())])
        elif blocks and not is_definition:
            _branch_at_run_time(t, [*(partial(run, block) for block in blocks), lambda: None])

    def _try_callee(self, t: Trace, frame: Frame, call: ast.Call, place: Location) -> None:
        """Call the callee on unknown arguments, which shows what it is refused for by itself."""
        roll_back, taken = checkpoint(t), (t.path, *(scope.entry for scope in t.scopes()))
        is_certain = all(path.condition is True for path in taken)
        try:
            callee = expressions.evaluate(t, frame, call.func)
            if isinstance(callee, HostValue) and not registry.covers(t, callee):
                keywords: dict[str, Value] = {x.arg: UNBOUND for x in call.keywords if x.arg}
                calls.call(t, frame, call, callee, [UNBOUND] * len(call.args), keywords)
        except Refused as refusal:
            is_inside = refusal.location is not None
            if is_inside or refusal.reason in (Reason.UNSUPPORTED_CALL, Reason.EXCLUDED):
                self.callees[refusal.record(place)] = is_certain
        roll_back()

    def _single_pass(self, loop: ast.For | ast.While) -> ast.For:
        """A loop that runs this one's body once. It is kept, since hints go by its identity."""
        if loop not in self._single_passes:
            target = ast.Tuple([], ast.Store())
            items = ast.Tuple([ast.Tuple([], ast.Load())], ast.Load())
            once = ast.For(target, items, loop.body, loop.orelse)
            self._single_passes[loop] = ast.fix_missing_locations(ast.copy_location(once, loop))
        return self._single_passes[loop]


# The survey that this thread's traces belong to, if any.
SURVEY: ContextVar[Survey | None] = ContextVar("survey", default=None)


def statement(t: Trace, frame: Frame, node: ast.stmt, trace: TraceStatement) -> None:
    """Trace one statement with `trace`, as a part of the survey if there is one."""
    if survey := SURVEY.get():
        survey.statement(t, frame, node, trace)
    else:
        trace(t, frame, node)


def _place(frame: Frame, node: ast.stmt) -> Location:
    return Location(frame.file, node.lineno)


def _leaves_region(frame: Frame, node: ast.stmt) -> bool:
    """Whether the statement ends the region's own loop, which Python does at no cost."""
    is_launched = any(jumps.kind == "launched" for jumps in frame.loops)
    return isinstance(node, ast.Raise) or (is_launched and isinstance(node, ast.Break | ast.Return))


def _own_parts(node: ast.stmt) -> list[ast.AST]:
    """The expressions of a statement, without those in its blocks."""
    return [x for x in ast.iter_child_nodes(node) if isinstance(x, ast.expr | ast.withitem)]


def _certain_calls(node: ast.AST) -> Iterator[ast.Call]:
    """The calls in an expression that are made whenever it is evaluated, and in its own scope."""
    if isinstance(node, ast.IfExp | ast.BoolOp):
        yield from _certain_calls(node.test if isinstance(node, ast.IfExp) else node.values[0])
    elif not isinstance(node, ast.Lambda) and not hasattr(node, "generators"):
        for child in ast.iter_child_nodes(node):
            yield from _certain_calls(child)
        if isinstance(node, ast.Call):
            yield node


def _is_numeric(value: Value) -> bool:
    options = (option for _, option in values.options_of(value))
    return all(values.number_kind(x) or isinstance(x, values.ArrayValue) for x in options)


def _branch_at_run_time(t: Trace, arms: list[Callable[[], None]]) -> None:
    """Trace the arms of a branch of which nothing tells which is taken."""
    if len(arms) == 1:
        arms[0]()
    else:
        unknown = t.g.placeholder(type_of(BOOL), 0)
        paths.branch(t, unknown, arms[0], partial(_branch_at_run_time, t, arms[1:]))
