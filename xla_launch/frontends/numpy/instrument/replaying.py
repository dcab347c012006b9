"""Committing a loop's launch that has output, and handing a failed write over to Python.

Between the replay and the `yield` of its commit there is no call and no backward jump. So Ctrl-C
cannot come between them, and leave the output ahead of the state.
"""

from __future__ import annotations

from collections.abc import Generator, Iterable
from itertools import chain, islice
from operator import call
from typing import TYPE_CHECKING, Any

from xla_launch.frontends.numpy.instrument.cursors import Cursor, ProgressBarCursor

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.dispatcher import Match
    from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit
    from xla_launch.frontends.numpy.dispatch.transaction.muting import Muting

# What the hook does next: apply a commit, or run the loop's body on some items.
Chunk = tuple["Commit | None", Iterable[Any]]


def commit_with_output(
    match: Match, commit: Commit, cursor: Cursor, trips: int
) -> Generator[Chunk, None, bool]:
    """Write the output, and hand out the commit. False if validation or a write fails."""
    if isinstance(cursor, ProgressBarCursor):
        return (yield from _with_progress_bar(match, commit, cursor, trips))
    assert commit.replay
    replay = commit.replay
    cursor.claim(commit, trips)
    attempt = replay.attempt(commit.validations)
    try:
        if True not in attempt:
            return False
    except BaseException as error:
        shorter, trips = match.relaunch(cursor.position, replay.failed_trip)
        muting = replay.muting(error, trips)
    else:
        yield commit, ()
        cursor.skip(trips)
        return True
    if shorter:
        cursor.claim(shorter, trips)
        shorter.validations.clear()
        yield shorter, ()
        cursor.skip(trips)
    yield from _muted(muting, cursor.take(replay.failed_trip - trips + 1))
    return False


def _with_progress_bar(
    match: Match, commit: Commit, cursor: Cursor, trips: int
) -> Generator[Chunk, None, bool]:
    """The same for a loop over a bar, which must move on between the iterations' effects."""
    assert commit.replay
    replay, position = commit.replay, cursor.position
    if not all(chain.from_iterable(commit.validations)):
        return False
    items, taken = iter(cursor.take(trips)), list[Any]()
    take_item = (call, map(taken.append, items).__next__)
    replay.interleave(take_item, trips)
    attempt = replay.attempt([])
    try:
        _ = True in attempt
    except BaseException as error:
        is_bars_own = replay.failed_operation is take_item
        shorter, trips = match.relaunch(position, replay.failed_trip)
        muting = replay.muting(error, trips, take_item, is_raised=not is_bars_own)
        failure = [error] if is_bars_own else []
    else:
        yield commit, ()
        yield None, items  # The bar closes when it is asked for an item beyond its last.
        return True
    if shorter:
        shorter.validations.clear()
        yield shorter, ()
    yield from _muted(muting, islice(taken, trips, None))
    if failure:
        raise failure.pop()
    yield None, items
    return False


def _muted(muting: Muting, items: Iterable[Any]) -> Generator[Chunk, None, None]:
    try:
        muting.start()
        yield None, items
    finally:
        muting.stop()
