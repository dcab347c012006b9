"""`--check`: a commit is held back, Python runs the same code, and the two are compared."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.dispatch.frames import locals_of
from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit
from xla_launch.runtime.policy.check import Comparison

_HOLDERS = {np.ndarray: "an array", memoryview: "the state of a random generator"}


class PendingCheck:
    """A commit that is never applied, but compared with what Python has done in its place."""

    def __init__(
        self, commit: Commit, frame: FrameType, judge: Callable[[Iterator[Comparison]], None]
    ) -> None:
        self._commit, self._frame, self._judge = commit, frame, judge
        self._returned: list[Any] = []

    def returned(self, value: Any) -> None:
        self._returned = [value]

    def compare(self) -> None:
        self._judge(self._comparisons())

    def _comparisons(self) -> Iterator[Comparison]:
        variables = locals_of(self._frame)
        for name, value in self._commit.locals.items():
            yield f"`{name}`", variables.get(name), value
        for value in self._returned:
            yield "the result", value, self._commit.value
        for function, *arguments in self._commit.steps:
            if function is operator.setitem:
                holder, key, value = arguments
                yield _HOLDERS.get(type(holder), f"`{key}`"), holder[key], value
            elif function is setattr:
                holder, name, value = arguments
                yield f"`.{name}`", getattr(holder, name), value
            elif function is list.extend:
                holder, added = arguments
                yield "a list", holder[-len(added) :], added
