"""The trace's state for one nesting level: a compiled loop's body, or the region outside loops."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.frames import ControlPath, Slot
from xla_launch.frontends.numpy.symbolic.hints import Pattern
from xla_launch.frontends.numpy.symbolic.values import Buffer, Value
from xla_launch.ops.builder import Symbol


class DeferredCheck(NamedTuple):
    """A symbol in which a NaN or an infinity may mean that NumPy would have warned.

    It counts only where the predicate `where` holds, and only in `elements` if that mask is given.
    """

    symbol: Symbol
    where: Condition
    elements: np.ndarray | None = None


@dataclass(eq=False)
class Scope:
    """One compiled loop's body while it is traced, or, with no parent, the region itself.

    Its place:
    - `first_serial`: graph steps with a lower serial number were built before this body.
    - `entry`: the parent's path, which is suspended while the body is traced.

    Its trip count:
    - `most_trips`: an upper bound, if one is known.
    - `has_fixed_trips`: whether the loop always runs exactly that many iterations.
    - `is_launched_loop`: whether it is the region's own loop, which runs in chunks.

    Its loop-carried values:
    - `open_variable`: makes a variable's phi node from its value before the loop.
    - `expect_change`: takes the pattern that an inner loop needs for a variable with this value.
    - `variables`: the value, at the start of an iteration, of each variable read so far.
    - `phis`: the same for the contents of the buffers from outside the loop.
    - `written`: the current contents of each buffer that the body has written.
    - `undo`: what reverts each change that was made in place to one of the body's own objects.

    Its checks:
    - `deopts`: the conditions under which the iteration is discarded and left to Python.
    - `any_deopt`: how many of those have been combined into one condition, and that condition.
    - `deferred_checks`: the symbols that may show a floating-point warning.
    - `fp_errors`: the conditions that an inner loop has found such a warning.
    """

    parent: Scope | None = None
    depth: int = 0
    first_serial: int = 0
    entry: ControlPath = field(default_factory=lambda: ControlPath(True, {}))

    most_trips: int | None = 1
    has_fixed_trips: bool = True
    is_launched_loop: bool = False

    open_variable: Callable[[Slot, Value], Value] = lambda slot, value: value
    expect_change: Callable[[Slot, Value, Pattern], None] = lambda slot, value, pattern: None
    variables: dict[Slot, Value] = field(default_factory=dict)
    phis: dict[Buffer, Symbol] = field(default_factory=dict)
    written: dict[Buffer, Symbol] = field(default_factory=dict)
    undo: list[Callable[[], None]] = field(default_factory=list)

    deopts: list[Condition] = field(default_factory=list)
    any_deopt: tuple[int, Condition] = (0, False)
    deferred_checks: list[DeferredCheck] = field(default_factory=list)
    fp_errors: list[Condition] = field(default_factory=list)

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that forgets the writes and checks that are made from now on."""
        written, any_deopt, changes = dict(self.written), self.any_deopt, len(self.undo)
        lists: tuple[list[Any], ...] = self.deopts, self.deferred_checks, self.fp_errors
        lengths = [len(items) for items in lists]

        def roll_back() -> None:
            self.written, self.any_deopt = written, any_deopt
            while len(self.undo) > changes:
                self.undo.pop()()
            for items, length in zip(lists, lengths, strict=True):
                del items[length:]

        return roll_back
