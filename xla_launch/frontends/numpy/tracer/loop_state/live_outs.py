"""Live-outs: making a value from inside a loop's body available after the loop."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial

from xla_launch.frontends.numpy.rules.access import row_logs
from xla_launch.frontends.numpy.rules.heap import lists
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.identities import Identities, Object, object_of
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import aliasing, unsupported_type
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, Buffer, TupleValue, Value
from xla_launch.frontends.numpy.symbolic.views import View
from xla_launch.frontends.numpy.tracer.loop_state.buffer_swaps import BufferSwaps
from xla_launch.frontends.numpy.tracer.loop_state.carries import LoopState
from xla_launch.frontends.numpy.tracer.loop_state.origins import Made, Origins
from xla_launch.frontends.numpy.tracer.loop_state.phis import ArrayPhi
from xla_launch.ops.builder import Symbol

# Gives a value after the loop. It is called once the `While` op is built, with its trip count.
LiveOut = Callable[[Index], Value]

_VIEWED = "an array is changed after a variable kept a view of it from an earlier iteration"


class _Copy:
    """An array of the body's after the loop: a copy, unless its number is another array's.

    - `made`, `older`: the objects that it can be, from the body and from before the loop.
    - `rivals`: the earlier copies that can be the same object.
    - `number`: gives its number after the loop, if that is needed.
    """

    def __init__(self, buffer: Buffer, only_if: Condition, make: Callable[[], ArrayValue]) -> None:
        self.buffer, self.only_if, self.make = buffer, only_if, cache(make)
        self.made: set[Made] = set()
        self.older: list[ArrayValue] = []
        self.rivals: list[_Copy] = []
        self.number: Callable[[], Symbol] | None = None
        self.is_logged = False


class LiveOuts:
    """Carries values out of a loop, each as of the last iteration in which its `only_if` held.

    Values that are one object in Python are one after the loop. The results are right only if the
    loop runs at least `least_trips` iterations.
    """

    def __init__(self, state: LoopState, swaps: BufferSwaps, origins: Origins) -> None:
        self._state, self._swaps, self._origins = state, swaps, origins
        self._identities = state.t.part(Identities)
        self._values: dict[tuple[Object, Condition], LiveOut] = {}
        self._copies: list[_Copy] = []
        # For the other objects, which the commit tells apart: their numbers, if they need any.
        self._numbers: dict[tuple[Object, Condition], Callable[[], Symbol] | None] = {}
        self.least_trips = 0

    def add(self, value: Value, only_if: Condition = True) -> LiveOut:
        """Add what the value needs to the loop's state. Call it while the body is open."""
        key = object_of(value), only_if
        if key not in self._values:
            self._values[key] = cache(self._carry_out(value, only_if))
        return self._values[key]

    def close(self) -> None:
        """After the last `add`, carry out the numbers of the objects whose identity is in doubt."""
        state, identities = self._state, self._identities
        self._origins.expose_logged()
        logged = self._origins.logged()
        for position, copy in enumerate(self._copies):
            copy.rivals = [other for other in self._copies[:position] if other.made & copy.made]
            copy.is_logged = bool(logged & copy.made)
        for copy in self._copies:
            is_rival = any(copy in other.rivals for other in self._copies)
            if copy.older or copy.rivals or is_rival or copy.is_logged:
                copy.number = state.export(identities.number(copy.buffer), copy.only_if)
        objects = [x for x, _ in self._numbers]
        for x, only_if in self._numbers:
            is_repeated = objects.count(x) > 1 and not _is_tuple(x)
            if is_repeated or x in identities.asked or x in identities.carried:
                self._numbers[x, only_if] = state.export(identities.number(x), only_if)
        self._origins.carry_numbers()
        if any(window in identities.asked or window in objects for window in state.windows):
            raise aliasing(
                "a view that the loop cuts again and again is also kept in another way",
                "keep a `.copy()` of it",
            )

    def _carry_out(self, value: Value, only_if: Condition) -> LiveOut:
        t, state, add = self._state.t, self._state, partial(self.add, only_if=only_if)
        is_from_outside = self._identities.depth_of(object_of(value)) < state.scope.depth
        if is_from_outside or isinstance(value, values.HostValue | values.Marker):
            return lambda trips: value
        if isinstance(value, values.Scalar):
            symbol = state.export(value.symbol, only_if)
            return lambda trips: values.Scalar(symbol(), value.kind)
        if isinstance(value, values.Compound):
            inner = [*map(add, value.inner)]
            return lambda trips: value.with_inner(tuple(x(trips) for x in inner))
        if isinstance(value, ArrayValue) and value.view.is_owner:
            return self._array(value.buffer, only_if)
        if isinstance(value, values.Gated):
            flags = [state.export(t.g.symbol(condition), only_if) for condition, _ in value.options]
            options = [add(option) for _, option in value.options]
            return lambda trips: paths.choose(
                t, [(t.g.condition(f()), x(trips)) for f, x in zip(flags, options, strict=True)]
            )
        if isinstance(value, values.SliceValue):
            bounds = [add(x) for x in (value.start, value.stop, value.step)]
            return lambda trips: values.SliceValue(*(bound(trips) for bound in bounds))
        if isinstance(value, values.Method):
            receiver = add(value.receiver)
            return lambda trips: values.Method(receiver(trips), value.function)
        if isinstance(value, TupleValue) and value.source:
            return lambda trips: value
        return self._numbered(value, only_if, self._object(value, only_if))

    def _object(self, value: Value, only_if: Condition) -> LiveOut:
        """Carry out an object that never changes, so that a copy can stand for it."""
        state = self._state
        if isinstance(value, ArrayValue):
            return self._view(value, only_if)
        if isinstance(value, values.Selection):
            data, mask = state.export(value.symbol, only_if), state.export(value.mask, only_if)
            return lambda trips: values.Selection(data(), mask(), value.origin)
        if isinstance(value, TupleValue):
            items = [self.add(item, only_if) for item in value.items]
            return lambda trips: replace(value, items=tuple(item(trips) for item in items))
        if isinstance(value, values.Rows):
            lists.as_list(state.t, value)
        if isinstance(value, values.Deferred):
            arguments = [self.add(x, only_if) for x in value.arguments]
            return lambda trips: replace(value, arguments=tuple(x(trips) for x in arguments))
        raise unsupported_type(
            f"{values.describe(value)} is kept after the loop that makes it",
            "move the loop into a function, so that its variables end with it",
        )

    def _numbered(self, value: Value, only_if: Condition, live_out: LiveOut) -> LiveOut:
        """Give the copies of such an object its number, if `close` finds that they need it."""
        self._numbers[value, only_if] = None

        def result(trips: Index) -> Value:
            copies, number = live_out(trips), self._numbers[value, only_if]
            for _, copy in values.options_of(copies) if number else ():
                self._identities.carried[copy] = number()  # type: ignore[misc]
            return copies

        return result

    def _view(self, array: ArrayValue, only_if: Condition) -> LiveOut:
        """Carry out a view, and its buffer too if that belongs to the body."""
        t, buffer = self._state.t, array.buffer
        owner = self.add(values.owner_of(buffer), only_if)
        view = self._layout(array.view, only_if)

        def result(trips: Index) -> Value:
            owners = [(c, x) for c, x in values.options_of(owner(trips)) if values.is_array(x)]
            if not all(x.view.is_owner and x.shape == buffer.view.shape for _, x in owners):
                raise aliasing(
                    "a variable keeps a view of an array that changes places",
                    "keep a `.copy()` of the view",
                )
            return paths.choose(
                t, [(c, ArrayValue(x.buffer, view(), array.part)) for c, x in owners]
            )

        return result

    def _array(self, buffer: Buffer, only_if: Condition) -> LiveOut:
        """Carry out the array that owns one of the body's buffers."""
        swaps, origins, phi = self._swaps, self._origins, self._swaps.phi_of(buffer)
        if only_if is not True and swaps.is_changed_later(buffer, only_if):
            raise aliasing(
                "a variable keeps an array that another one may still refer to",
                "assign a `.copy()` where two variables get one array",
            )
        if swaps.is_swapped(buffer):
            return partial(swaps.swapped, buffer)
        contents, view = self._contents(buffer, only_if), self._layout(buffer.view, only_if)
        copy = _Copy(buffer, only_if, lambda: self._new_array(copy, contents(), view()))
        self._copies.append(copy)
        copy.made = origins.made(buffer, or_earlier=only_if is not True)
        if phi and phi in swaps.retained:
            return self._retained(phi, copy)
        if phi in swaps.read_only:
            # A loop that may well be shorter than this is better off with run-time numbers.
            is_long = self._state.scope.has_fixed_trips or self._state.scope.is_launched_loop
            trips = origins.trips_until_new(buffer) if only_if is True and is_long else None
            self.least_trips = max(self.least_trips, trips or 0)
            copy.older = [] if trips else origins.older(buffer)
            origins.expose_views(buffer)
            for origin, _ in copy.made:
                if isinstance(origin, ArrayValue):
                    row_logs.freeze(self._state.t, origin.buffer, _VIEWED)
        return lambda trips: self._identified(copy)

    def _contents(self, buffer: Buffer, only_if: Condition) -> Callable[[], Symbol]:
        """Carry out a buffer's contents, unless a phi takes them over in just those iterations."""
        state = self._state
        for phi in self._swaps.read_only if only_if is not True else ():
            changes = [
                (c, x) for c, x in values.options_of(phi.end) if not values.same(x, phi.value)
            ]
            is_taken = [(c, object_of(x)) for c, x in changes] == [(only_if, buffer)]
            if is_taken and phi.buffer.type == buffer.type:
                return partial(state.result, phi.symbol)
        return state.export(state.t.contents(buffer), only_if)

    def _new_array(self, copy: _Copy, contents: Symbol, view: View) -> ArrayValue:
        old, new = copy.buffer, self._state.t.new_array(contents, view.strides, view.lengths)
        origins = [x for x, _ in copy.made if isinstance(x, Buffer)]
        reasons = (x.frozen for x in (old, *origins) if x.frozen != row_logs.APPENDED)
        new.buffer.frozen = max(reasons, default="")
        if len(flags := {x.owns_memory for x in origins}) == 1:
            new.buffer.owns_memory = flags.pop()
        if copy.is_logged and copy.number:
            new.buffer.frozen = new.buffer.frozen or row_logs.APPENDED
            self._identities.note_logged(new.buffer)
            self._identities.carried[new.buffer] = copy.number()
        return new

    def _identified(self, copy: _Copy) -> Value:
        """Return the first older array or earlier copy that has its number, or else itself."""
        t, g, number = self._state.t, self._state.t.g, self._identities.number
        others = [(number(object_of(x)), x) for x in copy.older]
        others += [(x.number(), x.make()) for x in copy.rivals if x.number]
        options: list[paths.Option] = []
        is_other: Condition = False
        for other, array in others:
            assert copy.number
            is_same = g.negate(t.ints.differ(copy.number(), other))
            options.append((g.both(g.negate(is_other), is_same), array))
            is_other = g.either(is_other, is_same)
        if copy.made or not options:
            options.append((g.negate(is_other), copy.make()))
        return paths.choose(t, options)

    def _retained(self, phi: ArrayPhi, copy: _Copy) -> LiveOut:
        """Carry out the array that a retained phi had when an iteration began."""
        t, is_new = (
            self._state.t,
            self._state.export(self._swaps.retained[phi].is_replaced, copy.only_if),
        )

        def result(trips: Index) -> Value:
            new = self._identified(copy)
            if values.buffers_in(phi.entry)[0].is_blank:
                return new
            return paths.choose(t, [(is_new(), new), (t.g.negate(is_new()), phi.entry)])

        return result

    def _layout(self, view: View, only_if: Condition) -> Callable[[], View]:
        symbols = {x: self._state.export(x, only_if) for x in view.symbols()}
        return lambda: view.with_symbols(lambda x: symbols[x]())


def _is_tuple(x: Object) -> bool:
    return isinstance(x, TupleValue) and x.kind is not list
