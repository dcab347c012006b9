"""The variables of one compiled loop: their phi nodes, and their values after the loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection

from xla_launch.frontends.numpy.rules.numeric.operands import pack_from_the_start
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.frames import Slot
from xla_launch.frontends.numpy.symbolic.hints import Pattern, Restart
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import Refused, aliasing
from xla_launch.frontends.numpy.symbolic.values import PREVIOUS, Buffer, Gated, Value
from xla_launch.frontends.numpy.tracer.loop_state import phis
from xla_launch.frontends.numpy.tracer.loop_state.buffer_swaps import STILL_ALIASED, BufferSwaps
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState
from xla_launch.frontends.numpy.tracer.loop_state.live_outs import LiveOut, LiveOuts
from xla_launch.frontends.numpy.tracer.loop_state.phis import ArrayPhi, NumberPhi, Phi


class Variables:
    """Decides which variables a loop carries, and which it hands on as live-outs.

    The tracer calls `open` at each variable's first read in the body, `close` at the end of the
    body, and `results` once the `While` op is built. The results are right only if the loop runs at
    least `least_trips` iterations.
    """

    def __init__(
        self, state: LoopState, patterns: dict[object, Pattern], assigned: Collection[Slot]
    ) -> None:
        self._state = state
        self._patterns = patterns
        self._assigned = assigned
        self._phis: dict[Slot, Phi] = {}
        self._results: dict[Slot, LiveOut] = {}
        self.least_trips = 0

    def open(self, slot: Slot, entry: Value) -> Value:
        """Make the slot's phi from its value before the loop, and return what the body reads."""
        guess = phis.kinds_of(entry) if slot in self._assigned else None
        phi = phis.open_phi(self._state, entry, self._patterns.get(slot.stable_key, guess))
        self._phis[slot] = phi
        return phi.value

    def close(self, is_live: Callable[[Slot], bool]) -> None:
        """Close the phis and add the live-outs, on the path that reaches the end of the body."""
        t, state = self._state.t, self._state
        ends = {slot: paths.load(t, slot) for slot in self._phis}
        kept = {slot: value for slot, value in t.path.slots.items() if is_live(slot)}
        for part in (x for value in kept.values() for x in values.parts(value)):
            if isinstance(part, values.Compound):
                part.outlive(t)
        self._widen_patterns(ends)
        arrays = [array for slot, end in ends.items() for array in self._phis[slot].close(end)]
        self._swaps = BufferSwaps(state, arrays)
        self._live_outs = LiveOuts(state, self._swaps)
        self._references = Counter(part for x in kept.values() for part in values.mutable_parts(x))
        self._conditionally_kept: set[Buffer | Value] = set()
        t.refuse_appended_aliases([value for slot, value in kept.items() if slot.kind != "last"])
        for slot, value in kept.items():
            self._results[slot] = self._live_out(slot, value)
        # A kept array is a copy, so the next iteration may neither change it nor pass it on.
        passes_on = any(map(self._swaps.is_phi, self._live_outs.buffers))
        for phi in arrays if passes_on else (*self._swaps.private, *self._swaps.retained):
            if not self._conditionally_kept.isdisjoint(values.buffers_in(phi.end)):
                raise aliasing(
                    STILL_ALIASED, "assign a `.copy()` where two variables get one array"
                )
        self.least_trips = max(self._live_outs.least_trips, 1 if self._swaps.private else 0)

    def results(self, trips: Index) -> dict[Slot, Value]:
        """Return the live slots' values after the loop. `PREVIOUS` stands for an unchanged one."""
        self._swaps.finish(trips)
        return {slot: result(trips) for slot, result in self._results.items()}

    def _widen_patterns(self, ends: dict[Slot, Value]) -> None:
        """Restart the trace with wider patterns if a phi does not cover its next value."""
        changed = False
        for slot, end in ends.items():
            phi = self._phis[slot]
            if not values.same(phi.value, end):
                self._require_packed(phi.value, end)
            try:
                pattern = phis.pattern_of(phi.value, end, phi.pattern)
            except Refused as refusal:
                refusal.detail = f"in `{slot.key}`, {refusal.detail}"
                raise
            if pattern != phi.pattern:
                self._patterns[slot.stable_key] = pattern
                changed = True
        if changed:
            raise Restart

    def _require_packed(self, *carried: Value) -> None:
        """Restart the trace if a phi would have to carry a selection, which has no buffer."""
        for part in (part for value in carried for part in values.parts(value)):
            if isinstance(part, values.Selection):
                pack_from_the_start(self._state.t, part)

    def _live_out(self, slot: Slot, value: Value) -> LiveOut:
        """Add the live-out of one slot, which holds `value` at the end of the body."""
        t, phi = self._state.t, self._phis.get(slot)
        if isinstance(phi, NumberPhi):
            return lambda trips: phi.result()
        is_private = phi in self._swaps.private
        is_retained = phi in self._swaps.retained
        if isinstance(phi, ArrayPhi) and (is_private or is_retained) and isinstance(phi.end, Gated):
            return self._private_live_out(phi, value)
        unchanged = phi.value if phi and not is_private else PREVIOUS
        changes = [
            (condition, option)
            for condition, option in values.options_of(value)
            if option is not PREVIOUS and not values.same(option, unchanged)
        ]
        if not changes:
            return lambda trips: PREVIOUS
        if len(changes) < len(values.options_of(value)):
            assigned = t.g.any_of(condition for condition, _ in changes)
            value = paths.choose(t, changes)
            if slot.kind != "last" and any(buffer.frozen for buffer in values.buffers_in(value)):
                raise aliasing(
                    "a variable keeps an object that is also inside a list",
                    "put a `.copy()` of it in the list",
                )
            return self._conditional_live_out(assigned, value)
        live_out = self._live_outs.add(value)

        def result(trips: Index) -> Value:
            ran = self.least_trips > 0 or t.ints.less(0, trips)
            return paths.choose(t, [(ran, live_out(trips)), (t.g.negate(ran), PREVIOUS)])

        return result

    def _private_live_out(self, phi: ArrayPhi, value: Value) -> LiveOut:
        """Carry out a gated value of private arrays as one array, if no other slot has them."""
        state, own = self._state, values.buffers_in(value)
        for buffer in values.buffers_in(phi.end):
            if self._references[buffer] > (1 if buffer in own else 0):
                raise aliasing(
                    STILL_ALIASED, "assign a `.copy()` where two variables get one array"
                )
        if phi not in self._swaps.retained:
            return lambda trips: phi.result()

        def result(trips: Index) -> Value:
            t, is_new = state.t, state.result(self._swaps.retained[phi].is_replaced)
            return paths.choose(t, [(is_new, phi.result()), (t.g.negate(is_new), PREVIOUS)])

        return result

    def _conditional_live_out(self, assigned: Condition, value: Value) -> LiveOut:
        """Carry out a variable that only some iterations assign: those where `assigned` holds."""
        t, state = self._state.t, self._state
        depth = state.scope.depth
        made_here = {x for x in values.mutable_parts(value) if t.depths.get(x, depth) == depth}
        if made_here & self._conditionally_kept:
            raise aliasing(
                "two variables keep one object from an earlier iteration",
                "give one of them a `.copy()`",
            )
        self._conditionally_kept |= made_here
        ever = state.ever(assigned)
        kept = LiveOuts(state, self._swaps, assigned).add(value)
        # If the last iteration assigned it, other variables refer to the same array.
        is_shared = any(self._references[part] > 1 for part in made_here)
        in_last = state.last(is_shared and assigned)
        shared = self._live_outs.add(value) if is_shared else kept

        def result(trips: Index) -> Value:
            earlier = t.g.both(ever(), t.g.negate(in_last()))
            never = t.g.negate(ever())
            options = [(in_last(), shared(trips)), (earlier, kept(trips)), (never, PREVIOUS)]
            return paths.choose(t, options)

        return result
