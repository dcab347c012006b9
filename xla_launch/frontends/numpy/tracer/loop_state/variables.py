"""The variables of one compiled loop: their phi nodes, and their values after the loop."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection
from functools import partial

from xla_launch.frontends.numpy.rules.heap import references
from xla_launch.frontends.numpy.rules.numeric.operands import is_list, pack_from_the_start
from xla_launch.frontends.numpy.state import paths, structures
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.frames import Slot
from xla_launch.frontends.numpy.symbolic.hints import Pattern, Restart, Variants
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import Refused
from xla_launch.frontends.numpy.symbolic.values import PREVIOUS, Gated, Value
from xla_launch.frontends.numpy.tracer.loop_state import phis
from xla_launch.frontends.numpy.tracer.loop_state.buffer_swaps import BufferSwaps
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState
from xla_launch.frontends.numpy.tracer.loop_state.live_outs import LiveOut, LiveOuts
from xla_launch.frontends.numpy.tracer.loop_state.origins import Origins
from xla_launch.frontends.numpy.tracer.loop_state.phis import ArrayPhi, Phi

# A variable that holds more of the script's instances than this refers to them through a table.
MAX_TAGGED_INSTANCES = 4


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

    def close(self, is_live: Callable[[Slot], bool], may_peel: bool) -> None:
        """Close the phis and add the live-outs, on the path that reaches the end of the body."""
        t, state = self._state.t, self._state
        structures.settle(t)
        ends = {slot: paths.load(t, slot) for slot in self._phis}
        kept = {slot: value for slot, value in t.path.slots.items() if is_live(slot)}
        for part in (x for value in kept.values() for x in values.parts(value)):
            if isinstance(part, values.Compound):
                part.outlive(t)
        self._widen_patterns(ends, may_peel)
        arrays: dict[Slot, list[ArrayPhi]] = {}
        try:
            for slot, end in ends.items():
                arrays[slot] = self._phis[slot].close(end)
            every = [phi for listed in arrays.values() for phi in listed]
            self._swaps = BufferSwaps(state, every)
        except phis.UnfitArray as refusal:
            self._hold_by_reference(refusal.phis, ends, may_peel)
            raise
        self._origins = Origins(state, every, self._swaps.read_only)
        self._live_outs = LiveOuts(state, self._swaps, self._origins)
        self._references = Counter(part for x in kept.values() for part in values.mutable_parts(x))
        for slot, value in kept.items():
            self._results[slot] = self._live_out(slot, value, arrays.get(slot, ()))
        self._live_outs.close()
        self.least_trips = max(self._live_outs.least_trips, 1 if self._swaps.private else 0)

    def results(self, trips: Index) -> dict[Slot, Value]:
        """Return the live slots' values after the loop. `PREVIOUS` stands for an unchanged one."""
        self._swaps.finish(trips)
        self._origins.finish()
        return {slot: result(trips) for slot, result in self._results.items()}

    def _widen_patterns(self, ends: dict[Slot, Value], may_peel: bool) -> None:
        """Restart the trace with wider patterns if a phi does not cover its next value."""
        changed = False
        for slot, end in ends.items():
            phi = self._phis[slot]
            if not values.same(phi.value, end):
                self._require_packed(phi.value, end)
                if not _is_one_of_few(phi, end):
                    references.reconcile(self._state.t, phi.value, end)
            try:
                pattern = phi.widened(end, may_peel)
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

    def _hold_by_reference(
        self, unfit: Collection[ArrayPhi], ends: dict[Slot, Value], may_peel: bool
    ) -> None:
        """Restart so that these phis leave older arrays where they are, if that may help."""
        depth, changed = self._state.scope.depth, False
        for slot, phi in self._phis.items():
            if not any(x.buffer in values.buffers_in(phi.value) for x in unfit):
                continue
            takes = phis.arrays_of(ends[slot])
            stays = any(
                x.buffer.depth < depth or x.buffer in values.buffers_in(phi.value) for x in takes
            )
            is_done = isinstance(phi.pattern, Variants) and phi.pattern.by_reference
            if phis.arrays_of(phi.value) and not is_done and (stays or not may_peel):
                self._patterns[slot.stable_key] = Variants(by_reference=True)
                changed = True
        if changed:
            raise Restart

    def _live_out(self, slot: Slot, value: Value, arrays: Collection[ArrayPhi]) -> LiveOut:
        """Add the live-out of a slot, given what it holds after the body and its array phis."""
        t, phi = self._state.t, self._phis.get(slot)
        if (
            phi
            and phi.pattern
            and not values.buffers_in(phi.value)
            and (isinstance(value, Gated) or not values.is_record(value))
        ):
            return lambda trips: phi.result()
        unchanged = phi.value if phi else PREVIOUS
        if phi and any(x in self._swaps.private or x in self._swaps.retained for x in arrays):
            if isinstance(phi, ArrayPhi) and self._has_own_arrays(phi, value):
                return partial(self._private_result, phi)
            value, unchanged = paths.load(t, slot), PREVIOUS
        changes = [
            (condition, option)
            for condition, option in values.options_of(value)
            if option is not PREVIOUS and not values.same(option, unchanged)
        ]
        if not changes:
            return lambda trips: PREVIOUS
        if len(changes) < len(values.options_of(value)):
            assigned = t.g.any_of(condition for condition, _ in changes)
            ever, kept = (
                self._state.ever(assigned),
                self._live_outs.add(paths.choose(t, changes), assigned),
            )
            return lambda trips: self._if(ever(), kept(trips))
        live_out = self._live_outs.add(value)
        return lambda trips: self._if(
            self.least_trips > 0 or t.ints.less(0, trips), live_out(trips)
        )

    def _if(self, is_assigned: Condition, value: Value) -> Value:
        t = self._state.t
        return paths.choose(t, [(is_assigned, value), (t.g.negate(is_assigned), PREVIOUS)])

    def _has_own_arrays(self, phi: ArrayPhi, value: Value) -> bool:
        """Whether the phi takes over one of several arrays, to which no other slot refers."""
        own = values.buffers_in(value)
        others = (self._references[x] - (x in own) for x in values.buffers_in(phi.end))
        return isinstance(phi.end, Gated) and not any(others)

    def _private_result(self, phi: ArrayPhi, trips: Index) -> Value:
        retained = self._swaps.retained.get(phi)
        return self._if(not retained or self._state.result(retained.is_replaced), phi.result())


def _is_one_of_few(phi: Phi, end: Value) -> bool:
    """Whether the variable goes between a few of the script's objects, which a tag tells apart."""
    options = [x for value in (phi.value, end) for _, x in values.options_of(value)]
    hosts = [x for x in options if isinstance(x, values.HostValue) and not is_list(x)]
    return len(hosts) == len(options) and len({x.variable for x in hosts}) <= MAX_TAGGED_INSTANCES
