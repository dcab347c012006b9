"""The short way into a small function's executable, for one that is called again and again.

A library that calls a function back, as a solver does, may do so every few microseconds. So while
one specialization keeps succeeding, a batch of calls skips the search and the policy. The next call
takes the usual way, and reports the batch.
"""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter
from types import FrameType
from typing import TYPE_CHECKING, Any

from xla_launch.frontends.numpy.dispatch.frames import Cells, inputs_of
from xla_launch.frontends.numpy.dispatch.specialization import NO_RESULT, Specialization
from xla_launch.frontends.numpy.dispatch.transaction.callees import RunPlan
from xla_launch.runtime.process.signals import is_from_script
from xla_launch.runtime.process.writers import other_writers

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit


class Returned:
    """In place of a commit, the result of a launch that changes nothing."""

    __slots__ = ("value",)
    attempt = (True,)

    def __init__(self, value: Any) -> None:
        self.value = value


class DirectCalls:
    """One batch of launches of a candidate. Any call that is out of the ordinary ends it."""

    def __init__(
        self,
        specialization: Specialization,
        plan: RunPlan,
        seconds: float,
        report: Callable[[float, int], None],
    ) -> None:
        self._specialization, self._plan, self._report = specialization, plan, report
        self._calls, self._seconds = 0, 0.0
        self._ends_at = perf_counter() + seconds

    def launch(self, frame: FrameType, cells: Cells) -> Commit | Returned | None:
        """What the hook is to commit. None ends the batch, with nothing changed."""
        started, specialization, plan = perf_counter(), self._specialization, self._plan
        # With no other writer, nothing that the launch reads can change before its commit.
        if started > self._ends_at or other_writers():
            return None
        commit: Commit | Returned | None = None
        try:
            if (host_values := specialization.guard(*inputs_of(frame, cells, None))) is None:
                return None
            if not specialization.only_returns:
                commit = specialization.launch(plan, host_values).commit
            elif (value := specialization.evaluate(plan, host_values)) is not NO_RESULT:
                commit = Returned(value)
        except Exception as error:  # The usual way will meet it again, and report it.
            if is_from_script(error):
                raise
        self._calls += commit is not None
        self._seconds += perf_counter() - started
        return commit

    def report(self) -> None:
        """Tell the policy what the batch took."""
        calls, self._calls = self._calls, 0
        if calls:
            self._report(self._seconds, calls)
