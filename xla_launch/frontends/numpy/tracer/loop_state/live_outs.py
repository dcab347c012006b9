"""Live-outs: making a value from inside a loop's body available after the loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache

from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import aliasing, unsupported_type
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, Buffer, TupleValue, Value
from xla_launch.frontends.numpy.symbolic.views import View
from xla_launch.frontends.numpy.tracer.loop_state.buffer_swaps import STILL_ALIASED, BufferSwaps
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState

# Gives a value after the loop. It is called once the `While` op is built, with its trip count.
LiveOut = Callable[[Index], Value]


class LiveOuts:
    """Carries values out of a loop, as of the last iteration in which `only_if` held.

    Values that alias each other in the body still do after the loop. `buffers` has the body's own
    buffers that are carried out. The results are right only if the loop runs at least `least_trips`
    iterations.
    """

    def __init__(self, state: LoopState, swaps: BufferSwaps, only_if: Condition = True) -> None:
        self._state = state
        self._swaps = swaps
        self._only_if = only_if
        self._values: dict[Value, LiveOut] = {}
        self.buffers: dict[Buffer, Callable[[], Buffer]] = {}
        self.least_trips = 0

    def add(self, value: Value) -> LiveOut:
        """Add what the value needs to the loop's state. Call it while the body is open."""
        if value not in self._values:
            self._values[value] = cache(self._carry_out(value))
        return self._values[value]

    def _carry_out(self, value: Value) -> LiveOut:
        t, state, only_if = self._state.t, self._state, self._only_if
        is_from_outside = t.depths.get(value, t.scope.depth) < t.scope.depth
        if is_from_outside or isinstance(value, values.HostValue | values.Marker):
            return lambda trips: value
        if isinstance(value, values.Scalar):
            symbol = state.export(value.symbol, only_if)
            return lambda trips: values.Scalar(symbol(), value.kind)
        if isinstance(value, ArrayValue):
            return self._array(value)
        if isinstance(value, values.Selection):
            data, mask = state.export(value.symbol, only_if), state.export(value.mask, only_if)
            return lambda trips: values.Selection(data(), mask(), value.origin)
        if isinstance(value, values.Gated):
            flags = [state.export(t.g.symbol(condition), only_if) for condition, _ in value.options]
            options = [self.add(option) for _, option in value.options]
            return lambda trips: paths.choose(
                t, [(t.g.condition(f()), x(trips)) for f, x in zip(flags, options, strict=True)]
            )
        if isinstance(value, TupleValue):
            items = [self.add(item) for item in value.items]
            return lambda trips: _with_items(value, tuple(item(trips) for item in items))
        if isinstance(value, values.Compound):
            inner = [self.add(x) for x in value.inner]
            return lambda trips: value.with_inner(tuple(x(trips) for x in inner))
        if isinstance(value, values.SliceValue):
            bounds = [self.add(x) for x in (value.start, value.stop, value.step)]
            return lambda trips: values.SliceValue(*(bound(trips) for bound in bounds))
        if isinstance(value, values.Method):
            receiver = self.add(value.receiver)
            return lambda trips: values.Method(receiver(trips), value.function)
        if isinstance(value, values.Deferred):
            arguments = [self.add(x) for x in value.arguments]
            return lambda trips: replace(value, arguments=tuple(x(trips) for x in arguments))
        raise unsupported_type(
            f"{values.describe(value)} is kept after the loop that makes it",
            "move the loop into a function, so that its variables end with it",
        )

    def _array(self, array: ArrayValue) -> LiveOut:
        """Carry out an array's view, and its buffer too if that belongs to the body."""
        swaps, old = self._swaps, array.buffer
        if old.depth < self._state.scope.depth and not self._moves(array.view):
            return lambda trips: array
        if swaps.is_phi(old) and self._only_if is not True:
            raise aliasing(STILL_ALIASED, "assign a `.copy()` where two variables get one array")
        if swaps.is_swapped(old):
            if not array.view.is_owner:
                raise aliasing(
                    "a variable keeps a view of an array that changes places",
                    "keep a `.copy()` of the view",
                )
            return lambda trips: swaps.swapped(old, trips)
        view = self._view(array.view)
        if old.depth < self._state.scope.depth:
            return lambda trips: ArrayValue(old, view(), array.part)
        if old not in self.buffers:
            self.buffers[old] = cache(self._buffer(old))
        return lambda trips: ArrayValue(self.buffers[old](), view(), array.part)

    def _buffer(self, old: Buffer) -> Callable[[], Buffer]:
        """Carry out the contents of one of the body's buffers, to make a new one after it."""
        t, view = self._state.t, self._view(old.view)
        contents = self._state.export(t.contents(old), self._only_if)
        if self._swaps.is_phi(old):
            self.least_trips = max(self.least_trips, self._swaps.trips_until_new(old))

        def rebuild() -> Buffer:
            buffer = t.new_array(contents(), old.view.strides, view().lengths).buffer
            buffer.frozen, buffer.owns_memory = old.frozen, old.owns_memory
            return buffer

        return rebuild

    def _moves(self, view: View) -> bool:
        """Whether the view's position or length is computed in the body."""
        return any(x.step.depth >= self._state.scope.depth for x in view.symbols())

    def _view(self, view: View) -> Callable[[], View]:
        symbols = {x: self._state.export(x, self._only_if) for x in view.symbols()}
        return lambda: view.with_symbols(lambda x: symbols[x]())


def _with_items(value: TupleValue, items: tuple[Value, ...]) -> TupleValue:
    """Rebuild a tuple or a list. A tuple whose items are unchanged keeps its identity."""
    if items == value.items and value.kind is not list:
        return value
    return replace(value, items=items, source=None)
