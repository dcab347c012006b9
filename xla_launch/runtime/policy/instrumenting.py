"""How much of the overhead budget may go to instrumenting each package."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from time import thread_time

from xla_launch.runtime.policy.budget import BUDGET, EXCLUDED
from xla_launch.runtime.policy.cost_model import (
    ADVANCE_SECONDS,
    OVERDRAFT_SECONDS,
    RESERVE_SECONDS,
    SMALL_PACKAGE_SECONDS,
)


class Allowance:
    """The part of the budget that one top-level package may spend on getting its hooks.

    It takes at most half of the account, except for promising loops.
    """

    _overdrawn = 0.0

    def __init__(self, is_unlimited: bool) -> None:
        self.is_unlimited = is_unlimited
        self.spent = 0.0

    @property
    def is_small(self) -> bool:
        return self.is_unlimited or self.spent < SMALL_PACKAGE_SECONDS

    @property
    def covers_prefixes(self) -> bool:
        """Whether functions may get prefixes. They are cheap, and there is no second chance."""
        return self.is_unlimited or self._may_overdraw or BUDGET.balance > self._reserve

    @property
    def covers_advance(self) -> bool:
        """Whether a function may get its hooks before it is first called."""
        return not self.is_unlimited and self.spent < ADVANCE_SECONDS

    def covers(self, seconds: float, is_promising: bool) -> bool:
        """Whether work of this length may start. A numeric loop `is_promising`."""
        if is_promising and self._may_overdraw and seconds < OVERDRAFT_SECONDS:
            return True
        floor = self._reserve / 2 if is_promising else self._reserve + self.spent
        return self.is_unlimited or BUDGET.balance - seconds > floor

    @property
    def _may_overdraw(self) -> bool:
        return self.is_small and Allowance._overdrawn < OVERDRAFT_SECONDS

    @property
    def _reserve(self) -> float:
        return RESERVE_SECONDS if self.is_small else 2 * RESERVE_SECONDS

    @contextmanager
    def charging(self) -> Iterator[None]:
        """Charge the block's time to the package and to the budget."""
        # Not the wall clock: while this thread waits for the GIL, the script's others run.
        started, spent = thread_time(), self.spent
        try:
            yield
        finally:
            # A block within this one has paid for itself.
            seconds = max(thread_time() - started - (self.spent - spent), 0.0)
            self.spent += seconds
            BUDGET.charge(seconds)
            EXCLUDED.seconds += seconds
            if BUDGET.balance < RESERVE_SECONDS / 2:
                Allowance._overdrawn += seconds
