"""Filling a generator's tables with its next numbers, in as few calls as keep the stream."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.dispatch.transaction import parallel_fill
from xla_launch.frontends.numpy.rules.drawing.samples import agree
from xla_launch.frontends.numpy.rules.drawing.states import Kind
from xla_launch.frontends.numpy.rules.drawing.tables import Family, Schedule

# What one call of a generator takes, without and with a range of integers to check.
CALL_SECONDS = 0.5e-6
RANGED_CALL_SECONDS = 2.5e-6
# An integer that is drawn with a range of its own takes this long.
MIXED_INTEGER_SECONDS = 10e-9
_INTEGERS = ("integers", "randint")


def fill(
    generator: Any, tables: Mapping[Family, np.ndarray], schedule: Schedule, trips: int
) -> None:
    """Draw what the schedule does in `trips` iterations. A lone table is filled to its end."""
    (family, table), *others = tables.items()
    if not others and family.method == "permutation":
        _fill_with_permutations(generator, table.reshape(-1, *family.arguments))
    elif not others:
        parallel_fill.fill(generator, family, table)
    elif _are_mixed_integers(schedule, tables) and agree(_like(generator), _in_turn, _at_once):
        _fill_with_integers(generator, tables, schedule, trips)
    else:
        _replay(generator, tables, schedule, trips)


def seconds(schedule: Schedule, families: Collection[Family]) -> float:
    """Estimate what several families cost to draw, with one iteration of the launched loop."""
    if len(families) < 2:
        return 0.0
    if _are_mixed_integers(schedule, families):
        return _total(schedule, lambda family, size: size * MIXED_INTEGER_SECONDS)
    return _total(schedule, lambda x, _: RANGED_CALL_SECONDS if x.arguments else CALL_SECONDS)


def _like(generator: Any) -> Kind:
    return Kind(type(generator), np.random.PCG64)


def _fill_with_permutations(generator: Any, rows: np.ndarray) -> None:
    rows[...] = np.arange(rows.shape[1])
    if type(generator) is np.random.Generator and agree(_like(generator), _by_rows, _permuted):
        generator.permuted(rows, axis=1, out=rows)
    else:
        for row in rows:
            generator.shuffle(row)


def _by_rows(generator: Any) -> Any:
    return [generator.permutation(9) for _ in range(3)]


def _permuted(generator: Any) -> Any:
    return generator.permuted(np.tile(np.arange(9), (3, 1)), axis=1)


def _are_mixed_integers(schedule: Schedule, families: Collection[Family]) -> bool:
    """Whether the draws are all of integers, and so short that one call for them all is faster."""
    if any(family.method not in _INTEGERS for family in families):
        return False
    gain = _total(schedule, lambda _, size: 2 * RANGED_CALL_SECONDS - size * MIXED_INTEGER_SECONDS)
    return gain > 0


def _fill_with_integers(
    generator: Any, tables: Mapping[Family, np.ndarray], schedule: Schedule, trips: int
) -> None:
    """Draw integers of several ranges in one call, which is given each number's range."""
    families = [*tables]

    def owners(step: tuple[Family, int] | Schedule) -> np.ndarray:
        if not isinstance(step, Schedule):
            return np.full(step[1], families.index(step[0]), np.int32)
        once = np.concatenate([*map(owners, step.steps)])
        return np.tile(once, trips if step.repeats is None else step.repeats)

    owner = owners(schedule)
    starts, stops = np.array([family.arguments for family in families]).T
    drawn = _integers(generator)(starts.take(owner), stops.take(owner))
    for number, table in enumerate(tables.values()):
        table[...] = drawn[owner == number]


def _integers(generator: Any) -> Any:
    return generator.integers if type(generator) is np.random.Generator else generator.randint


_STOPS = [7, 1, 2**32, 2**31 + 1, 3 << 40, 2**32 + 1, 64]


def _in_turn(generator: Any) -> Any:
    return np.concatenate([_integers(generator)(0, stop, 3) for stop in _STOPS])


def _at_once(generator: Any) -> Any:
    return _integers(generator)(np.zeros(3 * len(_STOPS), int), np.repeat(_STOPS, 3))


def _replay(
    generator: Any, tables: Mapping[Family, np.ndarray], schedule: Schedule, trips: int
) -> None:
    """Draw several kinds of numbers in program order. Batches would change the stream."""
    pieces: dict[Family, list[Any]] = {family: [] for family in tables}
    steps = set(_steps(schedule, 1, lambda family, size: (family, size)))
    blocks = {family for family, size in steps if size != 1 or family.method == "permutation"}
    calls = {}
    for f, size in steps:
        is_sized = f in blocks and f.method != "permutation"
        arguments = (*f.arguments, size) if is_sized else f.arguments
        calls[f, size] = pieces[f].append, getattr(generator, f.method), arguments
    for keep, method, arguments in _steps(schedule, trips, lambda *step: calls[step]):
        keep(method(*arguments))
    for f, table in tables.items():
        table[...] = np.concatenate(pieces[f]) if f in blocks and pieces[f] else pieces[f]


def _steps(schedule: Schedule, trips: int, convert: Callable[[Family, int], Any]) -> Iterator[Any]:
    """Expand a schedule into `convert(family, size)` for each of its draws, in order."""
    once: list[Any] = []
    for step in schedule.steps:
        once += _steps(step, trips, convert) if isinstance(step, Schedule) else [convert(*step)]
    return iter(once * (trips if schedule.repeats is None else schedule.repeats))


def _total(schedule: Schedule, cost: Callable[[Family, int], float]) -> float:
    """Add up a cost over the draws of a schedule, with one iteration of the launched loop."""
    each = (_total(x, cost) if isinstance(x, Schedule) else cost(*x) for x in schedule.steps)
    return sum(each) * (1 if schedule.repeats is None else schedule.repeats)
