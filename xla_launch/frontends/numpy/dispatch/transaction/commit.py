"""The commit of a launch: all its writes, prepared so as to be validated and applied atomically.

Python runs signal handlers and switches threads only between bytecodes. So a commit is one lazy
chain of iterators and functions that are all written in C.
"""

from __future__ import annotations

import gc
import operator
import threading
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress, starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_launch.frontends.numpy.dispatch.transaction import rebuilding, rows
from xla_launch.frontends.numpy.dispatch.transaction.outputs import Getter, LaunchOutputs, Results
from xla_launch.frontends.numpy.dispatch.transaction.rebuilding import UNCHANGED, is_equal_copy
from xla_launch.frontends.numpy.dispatch.transaction.validation import Validation
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.state.write_backs import WriteBacks
from xla_launch.frontends.numpy.symbolic.frames import Slot
from xla_launch.frontends.numpy.symbolic.values import NONE, HostValue, Scalar, Value, options_of

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.transaction.replay import Replay

# A function that is written in C and returns None, and its arguments.
CommitStep = tuple[Any, ...]

# Runs an iterator to its end.
exhaust = deque[Any](maxlen=0).extend
# Shorter runs of changed elements are faster to write through a mask.
MIN_RUN_ELEMENTS = 64
_STORES: dict[str, Any] = {"item": operator.setitem, "member": setattr}
_REENTRANT = type(threading.RLock())


class Commit:
    """The pending effects of one launch. A hook applies them with `True in commit.attempt`.

    That expression runs no Python code, and runs the steps only if every validation holds.

    - `validations`: checks that what the launch read is unchanged.
    - `steps`: the writes to the script's objects.
    - `scratch`: the lists that some steps write only for later ones to read.
    - `locals`, `value`: the new local variables and the return value, which the hook assigns.
    - `replay`: the output that its site must write first, if that could fail.
    - `applied`: holds True once the steps have run.
    """

    __slots__ = (
        "applied",
        "attempt",
        "locals",
        "replay",
        "scratch",
        "steps",
        "validations",
        "value",
    )

    def __init__(self) -> None:
        self.validations: list[Validation] = []
        self.steps: list[CommitStep] = []
        self.scratch: list[Any] = []
        self.locals: dict[str, Any] = {}
        self.value: Any = None
        self.replay: Replay | None = None
        self.applied: list[bool] = []
        is_valid = map(all, [chain.from_iterable(self.validations)])
        steps = chain(self.steps, [(self.applied.append, True)])
        if_valid = chain.from_iterable(compress([starmap(operator.call, steps)], is_valid))
        self.attempt: Iterator[Any] = chain(if_valid, self.applied)

    def pause_collector(self) -> None:
        """Keep the garbage collector off while the commit is applied.

        Python 3.11 collects at any allocation, and a finalizer or a callback would let other
        writers in.
        """
        if gc.isenabled():
            order: list[CommitStep] = [(gc.disable,), (exhaust, self.attempt), (gc.enable,)]
            self.attempt = chain(starmap(operator.call, order), self.applied)

    def hold(self, locks: Sequence[Any]) -> None:
        """Apply the commit only while no other thread is inside one of the locks."""
        locks = sorted(locks, key=id)
        take = [(exhaust, map(operator.call, [lock.acquire])) for lock in locks]
        free = [(lock.release,) for lock in locks]
        apply = [(exhaust, self.attempt)]
        # The steps may take a lock too, so one that is not reentrant is only waited for.
        is_reentrant = all(type(lock) is _REENTRANT for lock in locks)
        order = [*take, *apply, *free] if is_reentrant else [*take, *free, *apply]
        self.attempt = chain(starmap(operator.call, order), self.applied)


class CommitPlan:
    """The recipe for committing a region's variables, attributes, items and appends."""

    def __init__(
        self, t: Trace, outputs: LaunchOutputs, slots: Mapping[Slot, Value], result: Value | None
    ) -> None:
        rebuilder = rebuilding.Rebuilder(t, outputs)

        def new_value(slot: Slot) -> Getter:
            get = rebuilder.getter(slots[slot])
            before = t.heap.reads.get(slot)
            is_computed = any(isinstance(x, Scalar) for _, x in options_of(slots[slot]))
            return _unless_same(get, outputs, before) if before and is_computed else get

        kept = [value for slot, value in slots.items() if slot.kind != "last"]
        t.refuse_stale_objects([result or NONE, *kept])
        self.result = result and rebuilder.getter(result)
        self._locals = [(slot.key, new_value(slot)) for slot in slots if slot.kind == "local"]
        self._stores = [
            (_STORES[s.kind], outputs.host_value(t.heap.holders[s.holder]), s.key, new_value(s))
            for s in slots
            if s.kind in _STORES
        ]
        self._appends = [
            (outputs.host_value(log.target), rows.collected(rebuilder, log.rows))
            for log in t.append_logs.values()
            if log.rows.count in t.scope.written
        ]
        self._write_backs = [plan(rebuilder) for plan in t.part(WriteBacks).plans]
        self.has_writes = bool(self._stores or self._appends or self._write_backs)

    def fill(self, commit: Commit, results: Results) -> None:
        """Rebuild the objects from one launch's results, and add their writes to the commit."""
        steps = commit.steps
        for store, holder, key, get in self._stores:
            if (value := get(results)) is not UNCHANGED:
                steps.append((store, holder(results), key, value))
        for target, get_items in self._appends:
            if items := get_items(results):
                steps.append((list.extend, target(results), items))
        for write_back in self._write_backs:
            steps += write_back(results)
        for name, get in self._locals:
            if (value := get(results)) is not UNCHANGED:
                commit.locals[name] = value
        if self.result:
            commit.value = self.result(results)


def _unless_same(get: Getter, outputs: LaunchOutputs, before: HostValue) -> Getter:
    """Wrap a getter so that a number that only passed through the launch is not written."""
    position = outputs.position_of(before)

    def changed(results: Results) -> Any:
        new = get(results)
        return UNCHANGED if is_equal_copy(new, results.host_values[position]) else new

    return changed


def store_changes(target: np.ndarray, before: np.ndarray, new: np.ndarray) -> CommitStep:
    """Make a step that writes only the elements that differ, and keeps the GIL while it does.

    Another thread may be writing the others, in a NumPy call that has let go of the GIL.
    """
    changed = (_bits(before) != _bits(new)).ravel()
    edges = np.flatnonzero(np.diff(changed, prepend=False, append=False)) * target.itemsize
    if not target.flags.c_contiguous or len(edges) // 2 * MIN_RUN_ELEMENTS > target.size:
        return operator.setitem, target.flat, changed, new.ravel()[changed]
    runs = [*map(slice, edges[::2].tolist(), edges[1::2].tolist())]
    into, source = (x.ravel().view(np.uint8).data for x in (target, new))
    return exhaust, map(into.__setitem__, runs, map(source.__getitem__, runs))


def _bits(array: np.ndarray) -> np.ndarray:
    """View the array so that `!=` compares its elements bit for bit."""
    return array.view(f"V{array.itemsize}" if array.itemsize > 8 else f"u{array.itemsize}")
