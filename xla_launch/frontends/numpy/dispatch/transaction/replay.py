"""Replaying the effects that a launch has collected.

Everything is formatted first, which changes nothing. The operations then run in one chain of C
calls, after the commit's validation and before its stores. So if one fails, the script's state is
still that from before the launch: see `muting` for what happens next.
"""

from __future__ import annotations

import operator
from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, compress, starmap
from typing import Any

from xla_launch.frontends.numpy.dispatch.transaction.muting import Muting
from xla_launch.frontends.numpy.dispatch.transaction.outputs import LaunchOutputs, Results
from xla_launch.frontends.numpy.dispatch.transaction.rebuilding import Rebuilder
from xla_launch.frontends.numpy.dispatch.transaction.rows import collected
from xla_launch.frontends.numpy.dispatch.transaction.validation import Validation
from xla_launch.frontends.numpy.rules.output.effects import Operation
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.runtime.process.signals import is_from_script

_exhaust = deque[Any](maxlen=0).extend


class Unprepared(Exception):
    """An effect raised before it wrote anything. Python must run the iteration `trip`."""

    def __init__(self, trip: int) -> None:
        self.trip = trip


class ReplayPlan:
    """The recipe for turning a launch's results into the operations of its effects."""

    def __init__(self, t: Trace, outputs: LaunchOutputs) -> None:
        assert t.effects.rows
        self._rows = collected(Rebuilder(t, outputs), t.effects.rows)
        self._csv_writers = [*map(outputs.host_value, t.effects.csv_writers)]
        self.is_in_memory = t.effects.is_in_memory

    def prepare(self, results: Results) -> Replay | None:
        """Format all that the launch has collected. None if that is nothing."""
        operations: list[Operation] = []
        starts, trips = [], []
        for row in self._rows(results):
            starts.append(len(operations))
            trips.append(row[0])
            try:
                operations += row[1](*row[2:])
            except Exception as error:
                if error.__traceback__ and is_from_script(error):
                    raise
                raise Unprepared(row[0]) from None
        if not operations:
            return None
        return Replay(operations, starts, trips, [get(results) for get in self._csv_writers])


class Replay:
    """The operations of one launch's effects, in order.

    `starts` has the position of each effect's first operation, and `trips` its iteration.
    """

    def __init__(
        self,
        operations: list[Operation],
        starts: list[int],
        trips: list[int],
        csv_writers: Sequence[object],
    ) -> None:
        self._operations, self._starts, self._trips = operations, starts, trips
        self._csv_writers = csv_writers
        self._pending = iter(operations)
        self._done: list[bool] = []

    def as_step(self) -> tuple[Any, ...]:
        """The replay as one step of a commit, for operations that cannot fail."""
        return _exhaust, starmap(operator.call, self._pending)

    def streams_are_open(self) -> Validation:
        streams = {method.__self__ for method, *_ in self._operations}
        return map(operator.not_, map(operator.attrgetter("closed"), streams))

    def attempt(self, validations: Iterable[Validation]) -> Iterator[Any]:
        """What `True in` runs: the operations if the validations hold. It then gives True."""
        steps = [self.as_step(), (self._done.append, True)]
        is_valid = map(all, [chain.from_iterable(validations)])
        if_valid = chain.from_iterable(compress([starmap(operator.call, steps)], is_valid))
        return chain(if_valid, self._done)

    def interleave(self, take_item: Operation, trips: int) -> None:
        """Begin each iteration with an operation that takes its item, as from a progress bar."""
        ends = [*self._starts[1:], len(self._operations)]
        by_trip: list[list[Operation]] = [[take_item] for _ in range(trips)]
        for trip, start, end in zip(self._trips, self._starts, ends, strict=True):
            by_trip[trip] += self._operations[start:end]
        self._operations, self._starts, self._trips = [], [], [*range(trips)]
        for operations in by_trip:
            self._starts.append(len(self._operations))
            self._operations += operations
        self._pending = iter(self._operations)

    @property
    def failed_operation(self) -> Operation:
        return self._operations[self._failure]

    @property
    def failed_trip(self) -> int:
        return self._trips[bisect_right(self._starts, self._failure) - 1]

    @property
    def _failure(self) -> int:
        return max(len(self._operations) - operator.length_hint(self._pending) - 1, 0)

    def muting(
        self, error: BaseException, trip: int, skipped: object = None, *, is_raised: bool = True
    ) -> Muting:
        """What lets Python run from this iteration to the failure, without writing anything again.

        `skipped` is an operation that Python will not repeat. Unless `is_raised`, that one failed.
        """
        first = self._starts[bisect_left(self._trips, trip)]
        done = [x for x in self._operations[first : self._failure + 1] if x is not skipped]
        return Muting(done, error if is_raised else None, self._csv_writers)
