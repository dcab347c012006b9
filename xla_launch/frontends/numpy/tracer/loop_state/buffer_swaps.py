"""Alias analysis for array variables that a loop rebinds, as in `u = step(u)` or `a, b = b, a`.

The loop carries only the arrays' contents, so nothing may depend on which object holds them. That
is so in four cases: the arrays are only read, they are private to the loop, one array is changed
until a branch replaces it by a private one, or the same few arrays change places in a cycle.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from xla_launch.frontends.numpy.rules.access import stores
from xla_launch.frontends.numpy.rules.access.row_logs import APPENDED
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.identities import Identities
from xla_launch.frontends.numpy.state.trace import type_of
from xla_launch.frontends.numpy.symbolic.emitter import BOOL, Condition
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import aliasing
from xla_launch.frontends.numpy.symbolic.values import (
    ArrayValue,
    Buffer,
    Value,
    buffers_in,
    options_of,
    same,
)
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState
from xla_launch.frontends.numpy.tracer.loop_state.patterns import arrays_of
from xla_launch.frontends.numpy.tracer.loop_state.phis import ArrayPhi, UnfitArray
from xla_launch.metrics.events import Reason
from xla_launch.ops.builder import Symbol


class Retained(NamedTuple):
    """The carries of a phi whose first array is changed in place until a branch replaces it."""

    is_replaced: Symbol
    # The contents of the first array, which stay as they are once it is replaced.
    first: Symbol


class BufferSwaps:
    """Sorts a loop's array phis into the four safe cases, and refuses any other.

    `read_only` lists the phis whose arrays are not written. `private` lists those whose arrays are,
    and are replaced by a new one in each iteration. `retained` has those for which only some
    iterations do so.
    """

    def __init__(self, state: LoopState, phis: Sequence[ArrayPhi]) -> None:
        self._state = state
        self._scope = state.scope
        self._by_buffer = {phi.buffer: phi for phi in phis}
        # How many phis may refer to each buffer before the loop, and at the end of an iteration.
        self._entries = Counter(b for phi in phis for b in set(buffers_in(phi.entry)))
        self._ends = Counter(b for phi in phis for b in set(buffers_in(phi.end)))
        self._cycles: list[list[ArrayPhi]] = []
        self.read_only: list[ArrayPhi] = []
        self.private: list[ArrayPhi] = []
        self.retained: dict[ArrayPhi, Retained] = {}
        self._groups = _connected(phis)
        for group in self._groups:
            if all(self._is_only_read(phi) for phi in group):
                self._check_unchanged(group)
            elif cycle := self._cycle(group):
                self._check_cycle(cycle)
            elif len(group) == 1 and self._is_changed_and_kept(group[0]):
                self._retain(group[0])
            else:
                self._check_private(group)

    def phi_of(self, buffer: Buffer) -> ArrayPhi | None:
        return self._by_buffer.get(buffer)

    def is_swapped(self, buffer: Buffer) -> bool:
        """Whether the buffer is that of a phi in a cycle."""
        return any(phi.buffer is buffer for cycle in self._cycles for phi in cycle)

    def is_changed_later(self, buffer: Buffer, only_if: Condition) -> bool:
        """Whether the next iteration may change this array, where the condition holds."""
        changed = (phi for phi in self._by_buffer.values() if phi not in self.read_only)
        return any(self._may_take(phi, buffer, only_if) for phi in changed)

    def _may_take(self, phi: ArrayPhi, buffer: Buffer, only_if: Condition) -> bool:
        """Whether the phi may take the buffer over where the condition holds."""
        g = self._state.t.g
        others = [c for c, end in options_of(phi.end) if buffer not in buffers_in(end)]
        is_apart = g.both(only_if, g.negate(g.any_of(others))) is False
        return buffer in buffers_in(phi.end) and not is_apart

    def finish(self, trips: Index) -> None:
        """After the loop, write back the arrays of each cycle, and retire the private ones."""
        t = self._state.t
        for cycle in self._cycles:
            for position, phi in enumerate(cycle):
                holders = [cycle[(position - turn) % len(cycle)] for turn in range(len(cycle))]
                results = [self._state.result(holder.symbol) for holder in holders]
                cases = t.ints.remainder_cases(trips, len(cycle))
                assert isinstance(phi.entry, ArrayValue)
                stores.write(t, phi.entry, paths.select(t, list(zip(cases, results, strict=True))))
        for phi, carries in self.retained.items():
            for holds, entry in options_of(phi.entry):
                assert isinstance(entry, ArrayValue)
                if entry.buffer.is_blank:
                    continue
                contents = t.g.resized(self._state.result(carries.first), entry.shape)
                stores.write(t, entry, contents, holds)
        for phi in self.private:
            for buffer in buffers_in(phi.entry):
                t.write(buffer, t.contents(buffer))
                buffer.retired = True

    def swapped(self, buffer: Buffer, trips: Index) -> Value:
        """Return the array that a phi in a cycle stood for in the last iteration."""
        t, phi = self._state.t, self._by_buffer[buffer]
        cycle = next(cycle for cycle in self._cycles if phi in cycle)
        first, period = cycle.index(phi) - 1, len(cycle)
        entries = [cycle[(first + turn) % period].entry for turn in range(period)]
        return paths.choose(t, zip(t.ints.remainder_cases(trips, period), entries, strict=True))

    def _is_only_read(self, phi: ArrayPhi) -> bool:
        return phi.buffer not in self._scope.written and phi.buffer.frozen in ("", APPENDED)

    def _source(self, phi: ArrayPhi) -> Buffer | None:
        """Return the buffer that the phi takes over for the next iteration, if it is just one."""
        return phi.end.buffer if isinstance(phi.end, ArrayValue) and phi.end.view.is_owner else None

    def _cycle(self, group: Sequence[ArrayPhi]) -> list[ArrayPhi]:
        """Order the group so that each phi takes over the next one's array. Empty if no cycle."""
        cycle, phi = [], group[0]
        while phi not in cycle:
            cycle.append(phi)
            source = self._source(phi)
            if source not in self._by_buffer:
                return []
            phi = self._by_buffer[source]
        if phi is not group[0] or len(cycle) < len(group):
            raise self._shared(phi)
        return cycle

    def _check_cycle(self, cycle: list[ArrayPhi]) -> None:
        for phi in cycle:
            starts_as_one_array = isinstance(phi.entry, ArrayValue)
            if phi.buffer.frozen or not starts_as_one_array or not self._is_alone(phi):
                raise self._shared(phi)
            if phi.buffer.view.is_ragged:
                raise aliasing(
                    "arrays of varying length change places",
                    "copy one into the other in place of swapping them",
                )
        self._cycles.append(cycle)

    def _is_changed_and_kept(self, phi: ArrayPhi) -> bool:
        """Whether the body writes the phi's array, and may hand it to the next iteration."""
        is_kept = any(same(end, phi.value) for end in arrays_of(phi.end))
        return is_kept and phi.buffer in self._scope.written

    def _retain(self, phi: ArrayPhi) -> None:
        """Carry what the array from before the loop holds when it is replaced, if it ever is."""
        state, t, g = self._state, self._state.t, self._state.t.g
        self._require_new_ends(phi)
        if not self._is_alone(phi):
            raise self._shared(phi)
        replaces = g.any_of(c for c, end in options_of(phi.end) if not same(end, phi.value))
        is_replaced, first = state.phi(type_of(BOOL)), state.phi(phi.buffer.type)
        state.carry(is_replaced, g.symbol(g.either(is_replaced, replaces)))
        state.carry(first, g.select(is_replaced, first, t.contents(phi.buffer)), phi.initial)
        self.retained[phi] = Retained(is_replaced, first)

    def _require_new_ends(self, phi: ArrayPhi) -> None:
        """Require that each array which the phi takes over is the body's, and goes to it alone."""
        logged = self._state.t.part(Identities).logged
        for end in arrays_of(phi.end):
            made_here = end.view.is_owner and end.buffer.depth == self._scope.depth
            # An array may be appended where the phi lets go of it.
            is_logged = end.buffer.frozen == APPENDED
            is_frozen = (
                self._may_take(phi, end.buffer, logged[end.buffer])
                if is_logged
                else end.buffer.frozen
            )
            if not made_here or is_frozen or self._ends[end.buffer] > 1:
                raise self._shared(phi)

    def _check_private(self, group: Sequence[ArrayPhi]) -> None:
        """Require that each array is newly made, and that only its phi refers to it."""
        for phi in group:
            self._require_new_ends(phi)
            for entry in arrays_of(phi.entry):
                buffer = entry.buffer
                made_just_before = not buffer.source and buffer.depth == self._scope.depth - 1
                is_writable = not (buffer.frozen or entry.view.is_read_only)
                if not made_just_before or not is_writable or not self._is_alone(phi):
                    raise self._shared(phi)
        self.private += group

    def _check_unchanged(self, group: Sequence[ArrayPhi]) -> None:
        """Require that the loop does not write the phis' arrays under another name."""
        written, depth = self._scope.written, self._scope.depth
        for phi in group:
            if any(buffer in written and buffer.depth < depth for buffer in buffers_in(phi.end)):
                raise self._shared(phi)
            if any(buffer in written for buffer in buffers_in(phi.entry)):
                raise self._shared(phi)
        self.read_only += group

    def _is_alone(self, phi: ArrayPhi) -> bool:
        """Whether the loop reaches the phi's initial arrays through this phi only."""
        used = self._scope.phis.keys() | self._scope.written.keys()
        return all(self._entries[b] == 1 and b not in used for b in buffers_in(phi.entry))

    def _shared(self, phi: ArrayPhi) -> UnfitArray:
        return UnfitArray(
            next(group for group in self._groups if phi in group),
            Reason.ALIASING,
            "an array that the loop changes and replaces is also reached in another way",
            "update it in place, as in `x[:] = ...`, or keep a `.copy()`",
        )


def _connected(phis: Sequence[ArrayPhi]) -> list[list[ArrayPhi]]:
    """Split the phis into groups between whose members an array can pass."""
    groups: list[tuple[set[Buffer], list[ArrayPhi]]] = []
    for phi in phis:
        buffers, members = {phi.buffer, *buffers_in(phi.end)}, [phi]
        for group in [group for group in groups if group[0] & buffers]:
            groups.remove(group)
            buffers, members = buffers | group[0], group[1] + members
        groups.append((buffers, members))
    return [members for _, members in groups]
