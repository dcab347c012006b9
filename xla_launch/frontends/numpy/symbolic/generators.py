"""The abstract value of a generator, which `tracer.generators` makes and runs."""

from __future__ import annotations

from collections.abc import Callable
from types import GeneratorType
from typing import Any

from xla_launch.frontends.numpy.symbolic.frames import Frame
from xla_launch.frontends.numpy.symbolic.values import Compound, IterableValue, Value


class Generator(Compound):
    """A generator that has not started. One consumer may use it, in the loop body that made it.

    `frame` has its arguments. A generator expression has its `first_iterable` too.
    """

    kind: type = GeneratorType

    def __init__(
        self,
        frame: Frame,
        first_iterable: Value | None,
        unpack: Callable[[Any, Generator], tuple[Value, ...]],
        counted: Callable[[], IterableValue] | None = None,
    ) -> None:
        self._counted = counted
        self.frame, self.first_iterable, self._unpack = frame, first_iterable, unpack

    def unpack(self, t: Any) -> tuple[Value, ...]:
        """Trace it to its end, and return its items, which must be few and of a fixed number."""
        return self._unpack(t, self)

    def counted(self) -> IterableValue | None:
        """Use it up as a count and a function of position, if it maps its iterable one to one."""
        return self._counted() if self._counted else None
