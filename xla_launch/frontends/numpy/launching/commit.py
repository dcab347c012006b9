"""Everything that a launch changes, prepared so that it can be applied in one step."""

from __future__ import annotations

import operator
import threading
from collections.abc import Iterator, Mapping, Sequence
from itertools import starmap
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.launching.outputs import Getter, Outputs, Results
from xla_launch.frontends.numpy.launching.rebuilding import UNCHANGED, Rebuilder
from xla_launch.frontends.numpy.model.frames import Slot
from xla_launch.frontends.numpy.model.trace import Trace
from xla_launch.frontends.numpy.model.values import NONE, Value
from xla_launch.ownership import THREAD_PREFIX

# A function that is written in C and returns None, and its arguments.
Step = tuple[Any, ...]


class Commit:
    __slots__ = ("locals", "steps", "value", "writes")

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self.locals: dict[str, Any] = {}
        self.value: Any = None
        # Unpacking this runs the steps, with no Python code between them.
        self.writes: Iterator[None] = filter(None, starmap(operator.call, self.steps))


class CommitPlan:
    def __init__(
        self, t: Trace, outputs: Outputs, slots: Mapping[Slot, Value], result: Value | None
    ) -> None:
        rebuilder = Rebuilder(t, outputs)
        t.refuse_buried([result or NONE, *(x for slot, x in slots.items() if slot.kind != "last")])
        self._result = result and rebuilder.getter(result)
        self._locals = [(s.key, rebuilder.getter(x)) for s, x in slots.items() if s.kind == "local"]
        self._stores = [
            (
                setattr if s.kind == "member" else operator.setitem,
                outputs.known(t.heap.holders[s.holder]),
                s.key,
                rebuilder.getter(x),
            )
            for s, x in slots.items()
            if s.kind in ("item", "member")
        ]
        last = {s.holder: rebuilder.getter(x) for s, x in slots.items() if s.kind == "last"}
        self._appends = [
            (outputs.known(log.target), rebuilder.appended(log), last[identity])
            for identity, log in t.logs.items()
            if identity in last
        ]
        self._arrays: list[tuple[int, tuple[Any, ...], Getter]] = []
        for buffer in t.heap.buffers:
            if buffer.source and buffer.dirty is not None and buffer in t.scope.written:
                starts, sizes = (
                    [low for low, _ in buffer.dirty],
                    [max(b - a, 0) for a, b in buffer.dirty],
                )
                contents = outputs.array(t.g.slice(t.contents(buffer), starts, sizes))
                window = (*starmap(slice, buffer.dirty), ...)
                self._arrays.append((outputs.position_of(buffer.source), window, contents))

    def snapshots(self, known: Sequence[Any]) -> dict[int, np.ndarray]:
        """Copies of the arrays that this launch changes while someone else may change them too."""
        if not self._arrays:
            return {}
        crowded = _has_other_threads()
        return {
            i: known[i].copy()
            for i, _, _ in self._arrays
            if crowded or _is_foreign_memory(known[i])
        }

    def prepare(self, results: Results, snapshots: Mapping[int, np.ndarray]) -> Commit:
        commit = Commit()
        steps = commit.steps
        for position, window, contents in self._arrays:
            target = results.known[position]
            new = contents(results)[*map(slice, target[window].shape), ...]  # Without padding.
            if position in snapshots:
                changed = _bits(snapshots[position][window]) != _bits(new)
                steps.append((np.copyto, target[window], new, "no", changed))
            else:
                steps.append((operator.setitem, target, window, new))
        for store, holder, key, get in self._stores:
            if (value := get(results)) is not UNCHANGED:
                steps.append((store, holder(results), key, value))
        for target, get_items, get_last in self._appends:
            if items := get_items(results):
                items[-1] = get_last(results)  # Variables may refer to it too.
                steps.append((list.extend, target(results), items))
        for name, get in self._locals:
            if (value := get(results)) is not UNCHANGED:
                commit.locals[name] = value
        if self._result:
            commit.value = self._result(results)
        return commit


def _has_other_threads() -> bool:
    return sum([not thread.name.startswith(THREAD_PREFIX) for thread in threading.enumerate()]) > 1


def _is_foreign_memory(array: Any) -> bool:
    """A mapped file or shared memory, which another process may be writing to."""
    while isinstance(array, np.ndarray):
        array = array.base
    return array is not None


def _bits(array: np.ndarray) -> np.ndarray:
    return array.view(f"V{array.itemsize}" if array.itemsize > 8 else f"u{array.itemsize}")
