"""The writes that a family of rules adds to the commit of each launch."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.transaction.outputs import Results
    from xla_launch.frontends.numpy.dispatch.transaction.rebuilding import Rebuilder
    from xla_launch.frontends.numpy.state.trace import Trace

# Gives one launch's steps: each is a function written in C that returns None, and its arguments.
WriteBack: TypeAlias = Callable[["Results"], Iterable[tuple[Any, ...]]]


class WriteBacks:
    """A part of the trace. Each of its `plans` is called once, when the trace is finished."""

    def __init__(self, t: Trace) -> None:
        self.plans: list[Callable[[Rebuilder], WriteBack]] = []
