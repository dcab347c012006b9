"""One call of a pure function, with the checks that it behaved. Trials and launches share it."""

from __future__ import annotations

import contextvars
import itertools
import sys
from collections.abc import Callable, Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xla_launch.frontends.numpy.rules.calling.arguments import (
    Given,
    Maker,
    private_copy,
    split_arguments,
)
from xla_launch.frontends.numpy.rules.calling.results import ResultType
from xla_launch.frontends.pause import PAUSE
from xla_launch.runtime.process.warning_filters import count_warning

# The reference count of an item of a list, while it is passed to a function.
_ONLY_LISTED = 2


class Impure(Exception):
    """A function has changed an argument, or has returned an array that is not its own."""


class Invocation(NamedTuple):
    """A function, and the makers of its arguments. Of those, the last go by `keywords`."""

    function: Callable[..., Any]
    makers: Sequence[Maker]
    keywords: tuple[str, ...]
    # The position of the argument that it changes, which then is a second result.
    changes: int | None
    # The floating-point errors that NumPy would report.
    watched: frozenset[str]
    # Whether its result is meant to be a part of an object, and not new.
    gives_part: bool = False
    # Whether it may read the script's context variables, such as the precision of `decimal`.
    reads_context: bool = False

    def run(self, given: Given) -> Any:
        """Call the function. An error that NumPy would report counts as a warning."""
        arguments = [make(given) for make in self.makers]
        if self.changes is not None:
            arguments[self.changes] = private_copy(arguments[self.changes])
        positional, named = split_arguments(arguments, self.keywords)
        PAUSE.depth += 1
        try:
            result = self._context(given).copy().run(self.function, *positional, **named)
        finally:
            PAUSE.depth -= 1
        for array, before in given.arrays:
            if before is not None and array.tobytes() != before:
                raise Impure("changes an argument")
        return result if self.changes is None else (result, arguments[self.changes])

    def _context(self, given: Given) -> contextvars.Context:
        if not self.reads_context:
            return _empty_context(self.watched)
        if self.watched not in given.memo:
            given.memo[self.watched] = _counting_errors(given.context.copy(), self.watched)
        context: contextvars.Context = given.memo[self.watched]
        return context


def store(type_: ResultType, result: Any, given: Given, buffers: Sequence[memoryview]) -> list[Any]:
    """Write a result to its buffers, and return its arrays and lists for `require_new`."""
    parts: list[Any] = []
    type_.store(result, iter(buffers), parts)
    arrays = []
    for part in parts:
        if isinstance(part, np.ndarray):
            arrays.append(part)
        elif len(part) and any(part is x for x in given.sequences):
            raise Impure("returns one of its arguments")
    for array in arrays:
        for argument, _ in given.arrays:
            if array is argument or (
                array.base is not None and np.may_share_memory(array, argument)
            ):
                raise Impure("returns a view of an argument")
    for a, b in itertools.combinations(arrays, 2):
        if a is b or (np.may_share_memory(a, b) and np.shares_memory(a, b)):
            raise Impure("returns two views of one array")
    return [x for x in parts if not isinstance(x, tuple)]


def require_new(parts: list[Any]) -> None:
    """Check that nothing else holds a part of a result, since tensors cannot alias it.

    The caller has dropped the result. Each part is dropped in its turn, and so frees those in it.
    """
    parts.reverse()
    bases = {}
    while parts:
        if sys.getrefcount(parts[-1]) > _ONLY_LISTED:
            raise Impure("returns an array or a list that something else holds")
        if isinstance(getattr(parts[-1], "base", None), np.ndarray):
            bases[id(parts[-1].base)] = parts[-1].base
        parts.pop()
        if bases and not parts:
            parts, bases = [*bases.values()], {}


@cache
def _empty_context(watched: Collection[str]) -> contextvars.Context:
    return _counting_errors(contextvars.Context(), watched)


def _counting_errors(context: contextvars.Context, watched: Collection[str]) -> contextvars.Context:
    """Set the context so that no handler of the script's runs, and no library catches the error."""
    modes: dict[str, Any] = {"all": "ignore", **dict.fromkeys(watched, "call")}
    context.run(np.seterr, **modes)
    context.run(np.seterrcall, lambda *_: count_warning())
    return context
