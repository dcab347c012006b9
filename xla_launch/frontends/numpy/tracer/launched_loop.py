"""Tracing the region's own loop, of which each launch runs one chunk of iterations."""

from __future__ import annotations

from xla_launch.frontends.numpy.rules.access.slicing import MAX_BOUND
from xla_launch.frontends.numpy.source.syntax import LoopNode
from xla_launch.frontends.numpy.state import structures
from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic import refusal
from xla_launch.frontends.numpy.symbolic.emitter import INT, Condition
from xla_launch.frontends.numpy.symbolic.frames import Frame, Jumps
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import NothingToRun
from xla_launch.frontends.numpy.symbolic.values import IterableValue
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState
from xla_launch.frontends.numpy.tracer.loops import LoopTracer


class LaunchedLoop(LoopTracer):
    """The outermost loop of a loop region. Python can take over between any two iterations.

    The input `span` gives each launch the number of iterations already run, and the most to run
    now. After `run`, these describe a launch:
    - `done`: how many iterations it began.
    - `stopped`: whether the last of them deoptimised.
    - `seconds_per_trip`: the estimated cost of one.
    """

    kind = "launched"

    def __init__(self, t: Trace, frame: Frame, node: LoopNode, whole: IterableValue | None) -> None:
        if whole and not whole.indexable:
            raise refusal.unsupported_type(
                "the loop goes over objects that are too few, or too unlike each other",
                "leave it if they are few, or else give them all one class",
            )
        most = max(t.ints.bounds(whole.count)[1], 1) if whole else MAX_BOUND
        self.span = t.g.placeholder(type_of(INT, [2]), 0)
        offset = t.ints.bounded(t.g.op("Element", self.span, index=0), (0, most - 1))
        self._limit = t.ints.bounded(t.g.op("Element", self.span, index=1), (1, most))

        def position(k: Index) -> Index:
            return t.ints.counted(t.ints.add(offset, k), k, (0, most - 1))

        chunk = whole and IterableValue(self._limit, lambda k: whole.item(position(k)))
        super().__init__(t, frame, node, chunk)
        self.done: Index = 0
        self.stopped: Condition = False
        self.seconds_per_trip = 0.0

    def run(self) -> None:
        self.trace_rolled(self._limit)

    def _iterate(self, k: Index, jumps: Jumps) -> None:
        self.t.effects.trip = k
        super()._iterate(k, jumps)

    def holds(self) -> Condition:
        """Trace the loop's test, which may have no side effect, since Python repeats it."""
        t = self.t
        slots, written = dict(t.path.slots), dict(t.scope.written)
        has_changed = structures.watch(t)
        result = super().holds()
        changes_buffer = any(
            buffer in written or buffer.depth < t.scope.depth or buffer.source or not buffer.serial
            for buffer, contents in t.scope.written.items()
            if written.get(buffer) is not contents and not buffer.is_meter
        )
        if changes_buffer or t.path.slots != slots or has_changed():
            raise refusal.unsupported_syntax(
                "the condition of the loop changes something",
                "write `while True`, and test with `if` and `break` inside",
            )
        return result

    def starts(self) -> Condition:
        """Deoptimise unless there is a first iteration, so the loop itself always starts."""
        holds = self.holds()
        if holds is False and not self.peeled:
            raise NothingToRun
        self.t.deopt_if(self.t.g.negate(holds), "the loop is too short")
        return True

    def finish(self, state: LoopState, trips: Index, least_trips: int) -> Index:
        """Report how the loop ended to the launch, which can commit the iterations before."""
        t = self.t
        self.stopped = state.stopped()
        self.done = t.ints.add(trips, self.peeled)
        self.seconds_per_trip = state.seconds_per_trip
        t.least_trips = self.peeled + max(least_trips, 1)
        if least_trips > 1:
            t.deopt_if(t.g.both(t.g.negate(self.stopped), t.ints.less(trips, least_trips)))
        # A launch in which no iteration ran is discarded.
        return t.ints.bounded(t.g.op("Maximum", t.g.symbol(trips), t.g.symbol(1)), (1, MAX_BOUND))
