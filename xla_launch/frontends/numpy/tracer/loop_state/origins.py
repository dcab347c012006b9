"""Which objects the arrays that a loop only reads and passes on can be.

An object that the body makes goes by the value that makes it and by its age in iterations. Two
arrays whose origins do not meet are different objects. For the others, run-time numbers decide.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from xla_launch.frontends.numpy.rules.access import row_logs
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.identities import Identities, Object, object_of
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, Buffer, Value
from xla_launch.frontends.numpy.tracer.loop_state.buffer_swaps import BufferSwaps
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState
from xla_launch.frontends.numpy.tracer.loop_state.patterns import arrays_of
from xla_launch.frontends.numpy.tracer.loop_state.phis import ArrayPhi
from xla_launch.ops.builder import Symbol


class Made(NamedTuple):
    """An object that the body made `age` iterations ago. The highest age stands for any more."""

    origin: Object
    age: int


class Origins:
    """The flow of objects through the array phis of one loop. It is made at the end of the body."""

    def __init__(self, state: LoopState, phis: Sequence[ArrayPhi], swaps: BufferSwaps) -> None:
        self._state, self._all_phis = state, phis
        self._identities = state.t.part(Identities)
        self._phis: dict[Object, ArrayPhi] = {phi.buffer: phi for phi in swaps.read_only}
        self._oldest = len(swaps.read_only) + 1
        # The phis whose first arrays a log may hold copies of.
        self._exposed = {
            phi: None for phi in swaps.retained if phi.buffer in self._identities.logged
        }

    def made(self, x: Object, *, or_earlier: bool = False) -> set[Made]:
        """Return the body's objects that `x` can be in the last iteration, or in any."""
        found, reached = set[Made](), {x}
        for age in range(2 * self._oldest):  # By then, each cycle has given the highest age.
            found |= {Made(y, min(age, self._oldest)) for y in reached if y not in self._phis}
            ends = (
                end for y in reached & self._phis.keys() for end in arrays_of(self._phis[y].end)
            )
            reached = {object_of(end) for end in ends if not self._is_older(end)}
        if or_earlier:
            return {Made(y, k) for y, age in found for k in range(age, self._oldest + 1)}
        return found

    def older(self, buffer: Buffer) -> list[ArrayValue]:
        """Return the arrays from before the loop that the buffer can stand for."""
        phis = self._upstream(buffer)
        entries = [x for phi in phis for x in arrays_of(phi.entry) if not x.buffer.is_blank]
        ends = [x for phi in phis for x in arrays_of(phi.end) if self._is_older(x)]
        return [*{object_of(x): x for x in (*entries, *ends)}.values()]

    def trips_until_new(self, buffer: Buffer) -> int | None:
        """Count the iterations after which the buffer is surely one that the loop made, if ever."""
        x: Object = buffer
        for trips in range(1, self._oldest + 1):
            if (phi := self._phis.get(x)) is None:
                return trips
            if not values.is_array(phi.end) or self._is_older(phi.end):
                break
            x = object_of(phi.end)
        return None

    def logged(self) -> set[Made]:
        """Return the body's objects of which a row log may hold a copy."""
        depth, identities = self._state.scope.depth, self._identities
        own = (x for x in identities.logged if identities.depth_of(x) == depth)
        return {made for x in own for made in self.made(x, or_earlier=True)}

    def expose_views(self, buffer: Buffer) -> None:
        """Log the body's views that a phi's buffer can stand for, so that the commit finds them."""
        for phi in self._upstream(buffer):
            self._expose(phi, only_views=True)

    def expose_logged(self) -> None:
        """Allow for the copies that row logs hold of the phis' arrays."""
        logged = [x for x in self._phis if x in self._identities.logged]
        for phi in dict.fromkeys(phi for x in logged for phi in self._upstream(x)):
            self._exposed[phi] = None
            self._expose(phi, only_views=False)

    def carry_numbers(self) -> None:
        """Carry the number of each phi's array beside its contents, where it is asked for."""
        state, identities, waiting = self._state, self._identities, [*self._all_phis]
        while phi := next((x for x in waiting if x.buffer in identities.asked), None):
            waiting.remove(phi)
            number = identities.carried[phi.buffer]
            state.carry(number, self._number(phi.end), partial(self._number, phi.entry))

    def finish(self) -> None:
        """After the loop, allow for the logged copies of the arrays that the phis began with."""
        for phi in self._exposed:
            for holds, entry in values.options_of(phi.entry):
                if values.is_array(entry) and not entry.buffer.is_blank:
                    row_logs.expose(self._state.t, entry, holds)

    def _expose(self, phi: ArrayPhi, *, only_views: bool) -> None:
        for holds, end in values.options_of(phi.end):
            assert isinstance(end, ArrayValue)
            # The loop's own arrays need nothing, since their copies are as good as they are.
            if not (only_views if self._is_older(end) else end.view.is_owner):
                row_logs.expose(self._state.t, end, holds)

    def _number(self, value: Value) -> Symbol:
        number = self._identities.number
        options = [(c, number(object_of(x))) for c, x in values.options_of(value)]
        return paths.select(self._state.t, options)

    def _is_older(self, array: ArrayValue) -> bool:
        return self._identities.depth_of(object_of(array)) < self._state.scope.depth

    def _upstream(self, x: Object) -> list[ArrayPhi]:
        """Return the phi of this buffer, and those that can pass their arrays on to it."""
        phis = [self._phis[x]] if x in self._phis else []
        for phi in phis:
            sources = (self._phis.get(object_of(end)) for end in arrays_of(phi.end))
            phis += [source for source in dict.fromkeys(sources) if source and source not in phis]
        return phis
