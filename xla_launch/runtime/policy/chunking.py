"""Chunk sizes: how many iterations of a loop to run at a time, in Python or in one launch.

It loads before the script, so it imports neither NumPy nor JAX.
"""

from __future__ import annotations

from xla_launch.runtime.policy import cost_model


def first_plain_chunk(unit_seconds: float) -> int:
    """The iterations to start a visit with, given their speed in the last one."""
    fitting = int(cost_model.PLAIN_CHUNK_SECONDS / max(unit_seconds, 1e-9))
    return min(max(fitting, 1), cost_model.MAX_FIRST_CHUNK)


def next_plain_chunk(size: int, seconds: float, may_launch: bool) -> int:
    """The iterations to run in Python next, after `size` of them took `seconds`."""
    target = cost_model.PLAIN_CHUNK_SECONDS if may_launch else cost_model.REFUSED_CHUNK_SECONDS
    return _resized(size, seconds, target)


def _resized(size: int, seconds: float, target: float) -> int:
    return max(int(size * min(target / max(seconds, 1e-9), cost_model.MAX_CHUNK_GROWTH)), 1)


class ChunkSizer:
    """Chooses the iterations in each launch of one specialization of a loop.

    It aims at `LAUNCH_CHUNK_SECONDS`, ends a chunk before a side exit that comes at regular
    intervals, and backs off after a launch that was in vain.
    """

    def __init__(
        self,
        least: int,
        most: int,
        unit_seconds: float,
        launch_seconds: float,
        is_adaptive: bool = True,
    ) -> None:
        """Unless it `is_adaptive`, the number of launches is independent of the machine's speed."""
        self.least, self._most = least, most
        self._launch_seconds, self._is_adaptive = launch_seconds, is_adaptive
        # A shorter chunk than it takes to load a large container would never repay that.
        self._target_seconds = max(cost_model.LAUNCH_CHUNK_SECONDS, launch_seconds)
        self._trial_seconds = min(
            cost_model.trial_chunk_seconds(launch_seconds), self._target_seconds
        )
        unit_seconds = max(unit_seconds, 1e-6)
        self._fixed_size = max(cost_model.FIXED_CHUNK, int(launch_seconds / unit_seconds))
        # The estimate may be far too low, so the first launch is short.
        first = self._trial_seconds / cost_model.MAX_CHUNK_GROWTH / unit_seconds
        self._size = max(int(first), 1) if is_adaptive else self._fixed_size
        # The fewest iterations on which a trial is fair to a launch's fixed cost.
        self._repaying = 1
        # The iteration of the last side exit, its distance from the one before, and that distance
        # again if it is taken to repeat.
        self._last_exit = -1
        self._last_gap = self._period = 0
        # After so many exits have been predicted, a launch tests whether they still come.
        self._predictions, self._trusted_predictions = 0, cost_model.TRUSTED_PREDICTIONS
        # The iterations that Python runs after a launch that achieved nothing.
        self.backoff = 1
        # After a conflict with another writer, launches are kept shorter, and further apart.
        self._ceiling, self._conflicts = most, 0

    def limit_first_chunk(self, plain_unit_seconds: float) -> None:
        """Bound the first launch by Python's speed, since inner loops make estimates wild.

        It must still replace enough of Python's time to be judged fairly against its fixed cost.
        """
        if self._is_adaptive and plain_unit_seconds:
            fitting = int(cost_model.LAUNCH_CHUNK_SECONDS / plain_unit_seconds)
            self._repaying = max(int(2 * self._launch_seconds / plain_unit_seconds), 1)
            self._size = max(min(self._size, fitting), self._repaying)

    def next_chunk(self, position: int, remaining: int | None) -> int:
        """The iterations to launch from `position`. Zero leaves the next one to Python."""
        size = min(max(min(self._size, self._ceiling), self.least), self._most)
        if self._period and position > self._last_exit:
            if until_exit := (self._last_exit - position) % self._period:
                size = min(size, until_exit)
            elif self._trusts_prediction(position):
                size = 0
        if remaining is not None:
            size = min(size, remaining)
        return size if size >= self.least else 0

    def _trusts_prediction(self, position: int) -> bool:
        """Whether to count on the side exit that is due here. It is tested ever more rarely."""
        self._predictions += 1
        if self._predictions <= self._trusted_predictions:
            return True
        self._predictions = self._period = 0
        self._trusted_predictions *= cost_model.BACKOFF_FACTOR
        self._last_exit = position - self._last_gap
        return False

    def ran(self, size: int, seconds: float, *, is_trial: bool) -> None:
        """Learn from a launch that ran `size` iterations."""
        seconds = max(seconds - self._launch_seconds, seconds / 2)
        self.backoff = 1
        if not self._is_adaptive:
            self._size = self._fixed_size
        elif seconds > self._target_seconds:
            # A first launch may be slow only because it has built a hash table.
            least = min(self._repaying, size) if is_trial else 1
            self._size = max(_resized(size, seconds, self._target_seconds), least)
        else:
            target = self._trial_seconds if is_trial else self._target_seconds
            self._size = max(self._size, _resized(size, seconds, target))

    def stopped(self, position: int, achieved: int) -> None:
        """Learn from a side exit at `position`, before which `achieved` iterations were of use."""
        gap = position - self._last_exit if 0 <= self._last_exit < position else 0
        self._period = gap if gap > 1 and self._last_gap in (0, gap) else 0
        self._last_gap, self._last_exit = gap, position
        self.backoff = 1 if achieved else min(2 * self.backoff, cost_model.MAX_BACKOFF)

    def committed(self) -> None:
        self._ceiling, self._conflicts = min(2 * self._ceiling, self._most), 0

    def conflicted(self, size: int) -> None:
        """Back off, because someone else wrote to what a launch of this size had read."""
        self._ceiling = max(size // cost_model.BACKOFF_FACTOR, 1)
        self._conflicts = min(self._conflicts + 1, cost_model.MAX_BACKOFF.bit_length())
        self.backoff = min(cost_model.BACKOFF_FACTOR**self._conflicts, cost_model.MAX_BACKOFF)

    def met_non_finite(self, size: int) -> None:
        """Shrink the chunks, to close in on the iteration that makes a NaN or an infinity."""
        self._size = max(size // cost_model.BACKOFF_FACTOR, 1)
