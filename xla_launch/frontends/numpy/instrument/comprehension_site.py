"""The site of a comprehension. It is a loop's, and also adds the items that launches make."""

from __future__ import annotations

import ast
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain, islice, tee
from math import fsum
from operator import itemgetter
from types import FrameType
from typing import TYPE_CHECKING, Any

from xla_launch.frontends.numpy.instrument.cursors import cursor_for
from xla_launch.frontends.numpy.instrument.loop_site import LoopSite
from xla_launch.frontends.numpy.instrument.replaying import Chunk
from xla_launch.metrics.events import Reason
from xla_launch.runtime.policy import cost_model
from xla_launch.runtime.policy.visits import Visit
from xla_launch.runtime.process.signals import hide_our_frames, script_traceback

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.dispatcher import Match
    from xla_launch.frontends.numpy.dispatch.frames import Cells
    from xla_launch.frontends.numpy.source.source_map import Region
    from xla_launch.runtime.session import Session

Items = Iterable[Any]

_GENUINE = {
    x.__name__: x for x in (list, tuple, sum, fsum, min, max, sorted, set, dict, any, all)
}  # fmt: skip
# For each kind of display: its type, and the names of the methods that add one item and many.
_DISPLAYS: dict[type, tuple[type, str, str]] = {
    ast.ListComp: (list, "append", "extend"),
    ast.SetComp: (set, "add", "update"),
    ast.DictComp: (dict, "__setitem__", "update"),
}


class _Finished(threading.local):
    """The results of comprehensions, from their last item until their hooks take them."""

    def __init__(self) -> None:
        self.results: list[Any] = []


_FINISHED = _Finished()


class ComprehensionSite(LoopSite):
    """The site of a comprehension, or of a generator expression that a built-in uses up."""

    _hook_depth = 2

    def __init__(self, region: Region, session: Session) -> None:
        assert region.collection
        self._collection = region.collection
        super().__init__(region, session)
        self._ends_early = self._collection.use in ("any", "all")
        self._expression = self._collection.node.generators[0].iter

    def start_afresh(self) -> None:
        super().start_afresh()
        if self._collection.use == "keyed":
            self.policy.leave_to_python()

    def begin(self, iterable: Any, cells: Cells) -> Iterator[tuple[Any, list[Items]]]:
        """Start a display. Give what adds an item to it, and the items for Python to run.

        Those come in a list, so that no variable in a traceback keeps their generator open.
        """
        try:
            kind, add_one, add_many = _DISPLAYS[type(self._collection.node)]
            result, made = kind(), list[Any]()
            add = getattr(result, add_one)
            if self.session.settings.check:
                add = partial(_add_and_note, add, made)
            hand_over: Items = filter(None, map(_FINISHED.results.append, [result]))
            if not self.is_available():
                whole = map(chain, _opened(iterable), [hand_over])
                return zip([add], map(list, zip(whole, strict=True)), strict=False)
            opening, chunks = self._split(iterable, cells, made)
            items = chain.from_iterable(_pieces(chunks, made, getattr(result, add_many), None))
            return chain(opening, [(add, [chain(items, hand_over)])])
        except BaseException as error:
            hide_our_frames(error)
            raise

    def take(self) -> Any:
        """Return the display that has just been finished."""
        return _FINISHED.results.pop()

    def stream(
        self, consumer: object, generate: Callable[[Any], Items], iterable: Any, cells: Cells
    ) -> Iterator[Items]:
        """Give what `consumer` is to get in place of the generator `generate(iterable)`."""
        try:
            if consumer is not _GENUINE[self._collection.consumer] or not self.is_available():
                return map(generate, _opened(iterable))
            made: list[Any] = []
            opening, chunks = self._split(iterable, cells, made)
            if self.session.settings.check:
                generate = partial(_generate_and_note, generate, made)
            return chain(opening, [chain.from_iterable(_pieces(chunks, made, None, generate))])
        except BaseException as error:
            hide_our_frames(error)
            raise

    def _split(self, iterable: Any, cells: Cells, made: list[Any]) -> tuple[Items, Iterable[Chunk]]:
        """Return an empty iterator to exhaust first, and the chunks, whose commits add to `made`.

        The former calls any `__iter__` of the script's, which is to see the hook as its caller.
        """
        cursor = cursor_for(iterable, self._expression, sys._getframe(2).f_globals)
        if cursor is None:
            boxed: list[Items] = []
            opening: Items = filter(None, map(boxed.append, _opened(iterable)))
            if self.policy.always:
                return opening, zip([None], boxed, strict=False)
            return opening, self._as_written(boxed, type(iterable).__name__)
        is_short = cursor.total is not None and cursor.total < cost_model.MIN_FORCED_ITEMS
        if self.policy.always and is_short:
            return (), [(None, cursor.take(cost_model.MIN_FORCED_ITEMS))]
        cursor.description = "collected", cursor.description, made
        return (), self._chunks(cursor, cells)

    def find(
        self, frame: FrameType, cells: Cells, description: Any, visit: Visit, may_trace: bool = True
    ) -> Match | None:
        if self._collection.use != "keyed":
            return super().find(frame, cells, description, visit, may_trace)
        if self.policy.is_hot:
            self.policy.refuse_for_now(
                Reason.UNSUPPORTED_CALL,
                f"`{self._collection.consumer}` takes a generator together with another argument",
                "pass it a list comprehension, in square brackets",
            )
        return None


def _opened(iterable: Any) -> Iterator[Items]:
    """Give one iterator over the iterable, which is made only then."""
    return map(islice, [iterable], [None])


def _pieces(
    chunks: Iterable[Chunk],
    made: list[Any],
    add_many: Callable[[Items], None] | None,
    generate: Callable[[Any], Items] | None,
) -> Iterator[Items]:
    """Apply each commit, and pass on the items that it has `made`, and those for Python to run.

    A display gets the former through `add_many`. A consumer gets both, the latter by `generate`.
    """
    try:
        for commit, items in chunks:
            if commit is not None and True in commit.attempt:
                if add_many:
                    add_many(made)
                else:
                    yield made
            made.clear()
            yield generate(items) if generate else items
    except GeneratorExit:
        raise
    except BaseException as error:
        error.__traceback__ = script_traceback(error)
        raise


def _add_and_note(add: Callable[..., None], made: list[Any], *item: Any) -> None:
    """Add an item, and show it to `--check`."""
    try:
        add(*item)
    except BaseException as error:
        hide_our_frames(error)
        raise
    made.append(item if len(item) > 1 else item[0])


def _generate_and_note(generate: Callable[[Any], Items], made: list[Any], items: Items) -> Items:
    """Generate items, and show them to `--check`."""
    given, noted = tee(generate(items))
    return map(itemgetter(0), zip(given, map(made.append, noted), strict=False))
