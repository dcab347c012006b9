"""RNG prefetch: drawing a launch's random numbers ahead, from a copy of the script's generator.

The graph reads them from tables. The commit then leaves the real generator where Python would have,
after only the numbers that were used.
"""

from __future__ import annotations

import copy
import ctypes
import marshal
import operator
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from xla_launch.backend.host_memory import aligned_zeros
from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit, CommitStep
from xla_launch.frontends.numpy.dispatch.transaction.outputs import LaunchOutputs, Results
from xla_launch.frontends.numpy.dispatch.transaction.parallel_fill import fill
from xla_launch.frontends.numpy.dispatch.transaction.transfers import UnfitInput
from xla_launch.frontends.numpy.dispatch.transaction.validation import Writers
from xla_launch.frontends.numpy.rules.numeric.draws import Family, Schedule, Stream
from xla_launch.frontends.numpy.state.trace import Trace

# States hold arrays, and so are compared as bytes. This version records no identities.
_PLAIN_MARSHALLING = 2
# What one call of a generator takes, without and with a range of integers to check.
CALL_SECONDS = 0.5e-6
RANGED_CALL_SECONDS = 2.5e-6
# Their `state` is made by arithmetic on long ints, in which Python runs signal handlers.
_INTERRUPTIBLE = (np.random.PCG64, np.random.PCG64DXSM)


def prefetchers(t: Trace, outputs: LaunchOutputs) -> list[RngPrefetcher]:
    """Return one prefetcher for each generator that the trace draws from."""
    return [RngPrefetcher(t, outputs, stream) for stream in t.rng_streams.values()]


class RngPrefetcher:
    """Fills the tables of one generator for each launch of one specialization."""

    def __init__(self, t: Trace, outputs: LaunchOutputs, stream: Stream) -> None:
        self._position = outputs.position_of(stream.generator)
        self._schedule = stream.schedule
        supplies = stream.supplies
        self.parameters = [supply.table for supply in supplies.values()]
        self._types = {family: supply.table.type for family, supply in supplies.items()}
        self._needs = [(supply.once, supply.per_trip) for supply in supplies.values()]
        self._used = [outputs.number(t.contents(supply.position)) for supply in supplies.values()]
        # Generator copies and tables to reuse. New memory costs more to touch than to fill.
        self._spare: list[tuple[Any, list[np.ndarray]]] = []
        # What prefetching costs for one iteration or call, when each draw is a call of its own.
        self.seconds_per_unit = _seconds(self._schedule) if len(supplies) > 1 else 0.0

    def draw(
        self,
        host_values: Sequence[Any],
        trips: int,
        writers: Writers,
        commit: Commit,
        supplied: dict[Hashable, Any],
    ) -> Prefetched:
        """Prefetch the numbers for `trips` iterations, not counting the peeled ones."""
        generator = host_values[self._position]
        counts = [once + per_trip * trips for once, per_trip in self._needs]
        try:
            twin, tables = self._spare.pop()
        except IndexError:
            twin = type(generator)(copy.deepcopy(_bit_generator(generator)))
            tables = list(map(aligned_zeros, self._types.values()))
        read_state, restore = _state_access(generator)
        before = read_state()
        if writers:
            if isinstance(_bit_generator(generator), _INTERRUPTIBLE) and type(before) is dict:
                raise UnfitInput
            now = map(marshal.dumps, map(operator.call, [read_state]), [_PLAIN_MARSHALLING])
            is_same = map(marshal.dumps(before, _PLAIN_MARSHALLING).__eq__, now)
            # Ahead of the other checks, since allocating a large state lets go of the GIL.
            commit.validations.insert(0, is_same)
        state = self._prefetch(twin, before, counts, trips, tables)

        def settle(results: Results, done: int) -> CommitStep | None:
            used = [get(results) for get in self._used]
            if any(n > count for n, count in zip(used, counts, strict=True)):
                return None
            after = state if used == counts else self._prefetch(twin, before, used, done, tables)
            self._spare.append((twin, tables))
            return *restore, after

        return tables, settle

    def lock(self, host_values: Sequence[Any]) -> Any:
        """Return the lock that the generator holds while it draws."""
        return _bit_generator(host_values[self._position]).lock

    def _prefetch(
        self, twin: Any, state: Any, counts: Sequence[int], trips: int, tables: list[np.ndarray]
    ) -> Any:
        """Fill the tables with the numbers that follow a state, and return the state after them."""
        read_state, (restore, *target) = _state_access(twin)
        restore(*target, state)
        if len(counts) == 1:
            fill(twin, next(iter(self._types)), tables[0][: counts[0]])
        else:
            for table, drawn in zip(tables, self._replay(twin, trips), strict=True):
                table[: len(drawn)] = drawn
        return read_state()

    def _replay(self, generator: Any, trips: int) -> list[Any]:
        """Draw several kinds of numbers in program order. Batches would change the stream."""
        pieces: dict[Family, list[Any]] = {family: [] for family in self._types}
        steps = set(_steps(self._schedule, 1, lambda family, size: (family, size)))
        blocks = {family for family, size in steps if size != 1}
        calls = {}
        for f, size in steps:
            arguments = (*f.arguments, size) if f in blocks else f.arguments
            calls[f, size] = pieces[f].append, getattr(generator, f.method), arguments
        for keep, method, arguments in _steps(self._schedule, trips, lambda *step: calls[step]):
            keep(method(*arguments))
        return [
            np.concatenate(pieces[f]) if f in blocks and pieces[f] else pieces[f] for f in pieces
        ]


# The filled tables, and a function of the results and the iterations that were run. It returns
# the step that updates the generator, or None if a table was too short.
Prefetched = tuple[list[np.ndarray], Callable[[Results, int], CommitStep | None]]


def _steps(schedule: Schedule, trips: int, convert: Callable[[Family, int], Any]) -> Iterator[Any]:
    """Expand a schedule into `convert(family, size)` for each of its draws, in order."""
    once: list[Any] = []
    for step in schedule.steps:
        once += _steps(step, trips, convert) if isinstance(step, Schedule) else [convert(*step)]
    return iter(once * (trips if schedule.repeats is None else schedule.repeats))


def _seconds(schedule: Schedule) -> float:
    """Estimate the time to replay a schedule, with one iteration of the launched loop."""
    each = 0.0
    for step in schedule.steps:
        if isinstance(step, Schedule):
            each += _seconds(step)
        else:
            each += RANGED_CALL_SECONDS if step[0].arguments else CALL_SECONDS
    return each * (1 if schedule.repeats is None else schedule.repeats)


def _bit_generator(generator: Any) -> Any:
    is_legacy = isinstance(generator, np.random.RandomState)
    return generator._bit_generator if is_legacy else generator.bit_generator


def _state_access(generator: Any) -> tuple[Callable[[], Any], CommitStep]:
    """Return a function that takes a snapshot of the state, and the step that restores one.

    The step lacks its last argument, which is the snapshot.
    """
    if isinstance(generator, np.random.RandomState):
        return partial(generator.get_state, legacy=False), (generator.set_state,)
    bits = generator.bit_generator
    kind: type = type(bits)
    if kind in _INTERRUPTIBLE and (span := _state_span(kind)):
        memory = _memory(bits, span)
        return memory.copy, (operator.setitem, memory, ...)
    return partial(getattr, bits, "state"), (setattr, bits, "state")


@cache
def _state_span(kind: Any) -> range | None:
    """Find the bytes of the state inside a bit generator object, and test that they are right.

    They lie at the end of the object, after a pointer. Return None if NumPy has changed that.
    """
    first, second = kind(1), kind(2)
    start = first.ctypes.state_address - id(first) + ctypes.sizeof(ctypes.c_void_p)
    if not 0 < start < kind.__basicsize__:
        return None
    span = range(start, kind.__basicsize__)
    np.random.Generator(first).random(dtype=np.float32)  # It keeps half a word for later.
    if not np.array_equal(_memory(second, span), _memory(kind(2), span)):  # There are pointers.
        return None
    _memory(second, span)[...] = _memory(first, span)
    return span if second.state == first.state else None


def _memory(owner: object, span: range) -> np.ndarray:
    """Return a writable view of some of an object's own bytes, which keeps the object alive."""
    memory: Any = (ctypes.c_uint8 * len(span)).from_address(id(owner) + span.start)
    memory.owner = owner
    return np.frombuffer(memory, np.uint8)
