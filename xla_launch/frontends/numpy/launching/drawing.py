"""Drawing a launch's random numbers ahead, and leaving the generator where Python would have."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.launching.commit import Step
from xla_launch.frontends.numpy.launching.filling import fill
from xla_launch.frontends.numpy.launching.outputs import Outputs, Results
from xla_launch.frontends.numpy.model.trace import Trace
from xla_launch.frontends.numpy.semantics.draws import Family, Schedule, Stream
from xla_launch.runtime.memory import aligned_zeros


class Drawer:
    def __init__(self, t: Trace, outputs: Outputs, stream: Stream) -> None:
        self._position, self._schedule = outputs.position_of(stream.generator), stream.schedule
        supplies = stream.supplies
        self._types = {family: supply.table.type for family, supply in supplies.items()}
        self._needs = [(supply.once, supply.per_trip) for supply in supplies.values()]
        self._used = [outputs.number(t.contents(supply.position)) for supply in supplies.values()]
        # Tables from earlier launches. New memory costs more to touch than to fill.
        self._spare: list[list[np.ndarray]] = []

    def draw(self, known: Sequence[Any], trips: int) -> Drawn:
        """`trips` leaves out the peeled iterations."""
        generator = known[self._position]
        counts = [once + per_trip * trips for once, per_trip in self._needs]
        tables = (
            self._spare.pop() if self._spare else list(map(aligned_zeros, self._types.values()))
        )
        state = self._ahead(generator, counts, trips, tables)

        def settle(results: Results, done: int) -> Step | None:
            used = [get(results) for get in self._used]
            if any(n > count for n, count in zip(used, counts, strict=True)):
                return None
            after = state if used == counts else self._ahead(generator, used, done, tables)
            self._spare.append(tables)
            return _restoring(generator, after)

        return tables, settle

    def _ahead(
        self, generator: Any, counts: Sequence[int], trips: int, tables: list[np.ndarray]
    ) -> Any:
        """Fills the tables, and gives the state after that. The generator stays as it is."""
        restore, *before = _restoring(generator, _state(generator))
        try:
            if len(counts) == 1:
                fill(generator, next(iter(self._types)), tables[0][: counts[0]])
            else:
                for table, drawn in zip(tables, self._replay(generator, trips), strict=True):
                    table[: len(drawn)] = drawn
            return _state(generator)
        finally:
            restore(*before)

    def _replay(self, generator: Any, trips: int) -> list[Any]:
        """Drawing each kind in one batch would change the stream."""
        pieces: dict[Family, list[Any]] = {family: [] for family in self._types}
        steps = set(_steps(self._schedule, 1, lambda family, size: (family, size)))
        blocks = {family for family, size in steps if size != 1}
        calls = {
            (f, size): (
                pieces[f].append,
                getattr(generator, f.method),
                (*f.arguments, size) if f in blocks else f.arguments,
            )
            for f, size in steps
        }
        for keep, method, arguments in _steps(self._schedule, trips, lambda *step: calls[step]):
            keep(method(*arguments))
        return [
            np.concatenate(pieces[f]) if f in blocks and pieces[f] else pieces[f] for f in pieces
        ]


# The tables, and what gives the step that updates the generator, unless they were too short.
Drawn = tuple[list[np.ndarray], Callable[[Results, int], Step | None]]


def _steps(schedule: Schedule, trips: int, convert: Callable[[Family, int], Any]) -> Iterator[Any]:
    once = [
        item
        for step in schedule.steps
        for item in (
            _steps(step, trips, convert) if isinstance(step, Schedule) else [convert(*step)]
        )
    ]
    return iter(once * (trips if schedule.repeats is None else schedule.repeats))


def _state(generator: Any) -> Any:
    if isinstance(generator, np.random.RandomState):
        return generator.get_state(legacy=False)
    return generator.bit_generator.state


def _restoring(generator: Any, state: Any) -> Step:
    if isinstance(generator, np.random.RandomState):
        return generator.set_state, state
    return setattr, generator.bit_generator, "state", state
