"""Run-time identity: numbers that tell which copies of an array stand for one object.

Loops and appends copy an array's contents. Where it matters which object those came from, a number
goes with them that no other object of the launch has. The commit builds one object for each number.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, TypeAlias

from xla_launch.frontends.numpy.state.scope import Scope
from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import INT, Condition
from xla_launch.frontends.numpy.symbolic.values import Buffer, Value
from xla_launch.ops.builder import Symbol

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.rules.access.row_logs import RowLog

# An array that owns its memory goes by its buffer, and any other object by its value.
Object: TypeAlias = Buffer | Value

# Each iteration of a loop has a range of this many numbers. The first is for all other code.
NUMBERS_PER_ITERATION = 1 << 16


def object_of(value: Value) -> Object:
    return value.buffer if values.is_array(value) and value.view.is_owner else value


class Identities:
    """A part of the trace: the numbers of its objects, each computed only once it is asked for.

    - `carried`: the numbers of the copies that loops make, which may equal those of others.
    - `asked`: the objects whose numbers are used.
    - `logged`: the objects that a row log may hold a copy of, each with a condition for that.
    - `originals`: by number, the objects from outside all loops that a row may stand for.
    - `views`: the logs of the views that a row may stand for.
    """

    def __init__(self, t: Trace) -> None:
        self._t = t
        self.carried: dict[Object, Symbol] = {}
        self.asked: set[Object] = set()
        self.logged: dict[Object, Condition] = {}
        self.originals: dict[int, Value] = {}
        self.views: list[RowLog] = []
        self._numbers: dict[tuple[Object, Scope], Symbol] = {}
        # The first number of the current iteration, for each loop that needs it.
        self._firsts: dict[Scope, Symbol] = {}

    def depth_of(self, x: Object) -> int:
        """Return the depth of the loop that makes the object."""
        t = self._t
        return x.depth if isinstance(x, Buffer) else t.depths.get(x, t.scope.depth)

    def number(self, x: Object) -> Symbol:
        """Return the object's number, which is never zero."""
        self.asked.add(x)
        if x in self.carried:
            return self.carried[x]
        g, scopes = self._t.g, self._t.scopes()[::-1]
        scope = next((s for s in scopes if (x, s) in self._numbers), scopes[self.depth_of(x)])
        if (x, scope) not in self._numbers:
            serial = len(self._numbers) + 1
            if scope.depth and scope not in self._firsts:
                self._firsts[scope] = g.placeholder(type_of(INT), scope.depth)
            self._numbers[x, scope] = (
                g.op("Add", self._firsts[scope], g.symbol(NUMBERS_PER_ITERATION + serial))
                if scope.depth
                else g.symbol(serial)
            )
        return self._numbers[x, scope]

    def note_logged(self, x: Object) -> None:
        """Record that a log may get a copy of the object, on the current path of its own loop."""
        t = self._t
        paths = [*(scope.entry for scope in t.scopes()[-2::-1]), t.path]
        holds = paths[x.depth].condition if isinstance(x, Buffer) else True
        self.logged[x] = t.g.either(self.logged.get(x, False), holds)

    def end_iteration(self) -> None:
        """At the end of a loop's body, move on to the next range of numbers."""
        t = self._t
        if first := self._firsts.get(t.scope):
            counter = t.new_meter()
            t.scope.phis[counter] = first
            t.write(counter, t.g.op("Add", first, t.g.symbol(NUMBERS_PER_ITERATION)))
