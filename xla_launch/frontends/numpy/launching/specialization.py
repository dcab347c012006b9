"""A region traced for one kind of inputs: its guard, its graph, and the way to commit a launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.interpreter.launched_loop import LaunchedLoop
from xla_launch.frontends.numpy.launching.commit import Commit, CommitPlan
from xla_launch.frontends.numpy.launching.drawing import Drawer
from xla_launch.frontends.numpy.launching.outputs import Outputs, Results
from xla_launch.frontends.numpy.model.frames import Slot
from xla_launch.frontends.numpy.model.trace import PACK_SIZE, Trace
from xla_launch.frontends.numpy.model.values import Value
from xla_launch.graph import Location, TensorType
from xla_launch.ops.builder import build_function
from xla_launch.ops.evaluation import estimate_seconds
from xla_launch.runtime.memory import aligned_zeros


@dataclass(slots=True)
class Outcome:
    """Without a commit, nothing has changed."""

    commit: Commit | None
    # The iterations that were run, or, without a commit, those before the one that stopped.
    trips: int
    # A NaN or an infinity turned up, at a point that is not known.
    alarmed: bool = False


class Specialization:
    def __init__(
        self,
        t: Trace,
        slots: Mapping[Slot, Value],
        result: Value | None,
        loop: LaunchedLoop | None,
        place: Location,
    ) -> None:
        g, outputs = t.g, Outputs(t.g)
        self._commits = CommitPlan(t, outputs, slots, result)
        self._drawers = [Drawer(t, outputs, stream) for stream in t.streams.values()]
        self._alarmed = outputs.number(t.coverage.alarm(t.scope, {}))
        self._failed = outputs.number(g.any_of(t.scope.stops))
        self._stopped, self._done = map(
            outputs.number, (loop.stopped, loop.done) if loop else (False, 1)
        )
        self._is_loop, self._peeled = loop is not None, loop.peeled if loop else 0
        t.heap.keep_changes_apart()

        tables = [
            supply.table for stream in t.streams.values() for supply in stream.supplies.values()
        ]
        fetches = outputs.tensors()
        used = t.inputs_of(fetches)
        feeds = {tensor: known for tensor, known in t.feeds.items() if tensor in used}
        packs = {tensor: members for tensor, members in t.packs.items() if tensor in used}
        self._fed = list(map(outputs.position_of, feeds.values()))
        # The guard vouches for the types of these.
        exact = {b.source.variable for b in t.heap.buffers if b.source and not b.view.is_ragged}
        self._converted = [
            (position, tensor.type)
            for position, (tensor, known) in enumerate(feeds.items())
            if known.variable not in exact
        ]
        self._packs = [
            (list(map(outputs.position_of, members)), [0] * (PACK_SIZE - len(members)), x.dtype)
            for x, members in packs.items()
        ]
        self._pack_count = outputs.pack_count
        parameters = [*feeds, *packs, *tables, *([loop.span] if loop else [])]

        self.function = build_function(parameters, fetches)
        self.types = tuple(tensor.type for tensor in parameters)
        self.guard = t.guards.build(outputs.wanted)
        self.types_of_arrays = {t.guards.path(b.source): b.type for b in t.heap.buffers if b.source}
        self.constants, self.expected = t.guards.preferences, t.guards.expected
        self.least_trips, self.most_trips = t.least_trips, t.most_trips
        self.side_exits = list(dict.fromkeys(refusal.record(place) for refusal in t.side_exits))
        self.seconds_per_unit = (
            loop.seconds_per_trip if loop else estimate_seconds(self.function, self.types)
        )

    def launch(
        self,
        run: Callable[..., list[np.ndarray]],
        known: Sequence[Any],
        offset: int = 0,
        trips: int = 1,
    ) -> Outcome:
        snapshots = self._commits.snapshots(known)
        inputs = [snapshots.get(i, value) for i, value in enumerate(known)] if snapshots else known
        arguments = [*map(inputs.__getitem__, self._fed)]
        for position, type_ in self._converted:
            arguments[position] = _padded(arguments[position], type_)
        for positions, zeros, dtype in self._packs:
            arguments.append(np.array([*map(known.__getitem__, positions), *zeros], dtype))
        drawn = []
        for drawer in self._drawers:
            tables, settle = drawer.draw(known, trips - self._peeled)
            arguments += tables
            drawn.append(settle)
        if self._is_loop:
            arguments.append(np.array([offset, trips], np.int64))
        results = Results(run(*arguments), self._pack_count, known)
        done = self._done(results)
        if self._alarmed(results):
            return Outcome(None, 0, alarmed=True)
        if self._failed(results) or self._stopped(results):
            return Outcome(None, 0 if self._failed(results) else done - 1)
        steps = [settle(results, done - self._peeled) for settle in drawn] if drawn else ()
        if None in steps:
            return Outcome(None, 0)
        commit = self._commits.prepare(results, snapshots)
        commit.steps += steps  # type: ignore[arg-type]
        return Outcome(commit, done)


def _padded(value: Any, type_: TensorType) -> np.ndarray:
    array = np.asarray(value, type_.dtype)
    if array.shape == type_.shape:
        return array
    padded = aligned_zeros(type_)
    padded[*map(slice, array.shape)] = array
    return padded
