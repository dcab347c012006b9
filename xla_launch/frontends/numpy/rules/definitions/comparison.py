"""Running a definition beside its target on samples, before it is trusted."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from xla_launch.frontends.numpy.rules.calling import purity
from xla_launch.frontends.numpy.rules.definitions.samples import (
    MAX_ATTEMPTS,
    Draw,
    Sampler,
    Samplers,
)
from xla_launch.frontends.numpy.rules.definitions.table import Entry, Function, Verdict
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.values import STORAGE, Value
from xla_launch.frontends.pause import PAUSE
from xla_launch.runtime.process.signals import signals_deferred
from xla_launch.runtime.process.warning_filters import count_warning, no_warnings_on_this_thread

# Sampling ends when this many samples have agreed, or two or more with this many elements.
ENOUGH_SAMPLES = 12
ENOUGH_ELEMENTS = 2000
MAX_VERDICTS = 256


class Outcome(NamedTuple):
    """What one call did. `inputs` has the arrays among its arguments."""

    result: Any
    error: Exception | None
    has_warned: bool
    inputs: list[np.ndarray]
    has_changed_inputs: bool


def verdict(
    t: Trace,
    entry: Entry,
    definition: Function,
    args: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Verdict:
    """Whether the definition agrees with its target for arguments like these."""
    given = [*args, *keywords.values()]
    samplers = [*map(Samplers(t, given, entry.is_declared).of, given)]
    key = definition, tuple(keywords), *(x.key for x in samplers)
    if key not in entry.verdicts:
        if len(entry.verdicts) >= MAX_VERDICTS:
            entry.verdicts.clear()
        PAUSE.depth += 1
        try:
            with signals_deferred():
                entry.verdicts[key] = _compare(entry.target, definition, samplers, tuple(keywords))
        finally:
            PAUSE.depth -= 1
    return entry.verdicts[key]


def _compare(
    target: Function, definition: Function, samplers: Sequence[Sampler], names: tuple[str, ...]
) -> Verdict:
    agreed = elements = 0
    answer = Verdict("warns on every sample")
    for seed in range(MAX_ATTEMPTS):
        found = outcome_of(definition, samplers, names, Draw(seed))
        if found.error:  # Python would call the target.
            answer = answer if agreed else Verdict(f"raises {found.error!r:.80} on the samples")
            continue
        expected = outcome_of(target, samplers, names, Draw(seed))
        if why := how_outcomes_differ(expected, found):
            return Verdict(why)
        if not found.has_warned:
            results = (
                expected.result if type(expected.result) in (tuple, list) else [expected.result]
            )
            answer = Verdict("", tuple(x.flags.owndata for x in results if type(x) is np.ndarray))
            agreed += 1
        elements += sum(x.size for x in _arrays_in([found.inputs, found.result]))
        is_enough = agreed >= ENOUGH_SAMPLES or (agreed > 1 and elements >= ENOUGH_ELEMENTS)
        if is_enough or _is_made_by_target(found.result):
            break
    return answer


def outcome_of(
    function: Function, samplers: Sequence[Sampler], names: tuple[str, ...], draw: Draw
) -> Outcome:
    result, error, inputs, before = None, None, list[np.ndarray](), list[bytes]()
    reporting = np.errstate(all="call", under="ignore", call=lambda *_: count_warning())
    with no_warnings_on_this_thread() as warned, reporting:
        count = len(warned)
        try:
            arguments = [x.make(draw) for x in samplers]
            inputs = list(_arrays_in(arguments))
            before = [x.tobytes() for x in inputs]
            split = len(arguments) - len(names)
            named = dict(zip(names, arguments[split:], strict=True))
            result = function(*arguments[:split], **named)
        except Exception as raised:
            error = raised.with_traceback(None)
        has_warned = len(warned) > count
    return Outcome(result, error, has_warned, inputs, [x.tobytes() for x in inputs] != before)


def _arrays_in(x: object) -> Iterator[np.ndarray]:
    if type(x) is np.ndarray:
        yield x
    elif isinstance(x, tuple | list):
        for item in x:
            yield from _arrays_in(item)


def how_outcomes_differ(expected: Outcome, found: Outcome) -> str:
    if expected.error:
        return f"returns where that raises {type(expected.error).__name__}"
    if expected.has_warned and not found.has_warned:
        return "is silent where that warns"
    if expected.has_changed_inputs or found.has_changed_inputs:
        return "cannot stand for it, since one of them changes an argument"
    if why := _how_results_differ(expected.result, found.result):
        return why
    return "" if _aliases(expected) == _aliases(found) else "returns other views of its arguments"


def _is_made_by_target(result: object) -> bool:
    """Whether it is a deferred object, which the definition has the target itself make."""
    return hasattr(result, "__dict__") and purity.is_libraries(result)


def _aliases(outcome: Outcome) -> list[tuple[bool, bool]]:
    results = list(_arrays_in(outcome.result))
    overlaps: Callable[[Any, Any], bool] = np.may_share_memory
    return [(x is y, overlaps(x, y)) for x in results for y in (*outcome.inputs, *results)]


def _how_results_differ(expected: Any, found: Any) -> str:
    kind = type(expected)
    if type(found) is not kind:
        return f"gives a {type(found).__name__} in place of a {kind.__name__}"
    if isinstance(expected, tuple | list):
        if len(expected) != len(found):
            return "gives another number of results"
        return next(filter(None, map(_how_results_differ, expected, found)), "")
    if kind is not np.ndarray and kind not in STORAGE:
        is_made = _is_made_by_target(found)
        return (
            ""
            if expected is found or is_made
            else f"gives a {kind.__name__}, which cannot be compared"
        )
    if kind is int:
        return "" if expected == found else f"gives {found} in place of {expected}"
    a, b = np.asarray(expected), np.asarray(found)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return f"gives {b.dtype}{list(b.shape)} in place of {a.dtype}{list(a.shape)}"
    if _layout(a) != _layout(b):
        return "gives an array in another memory order"
    if a.tobytes() == b.tobytes():
        return ""
    for x, y in ((a.real, b.real), (a.imag, b.imag)):
        # The sign of a NaN is left open.
        is_same = ((x == y) & (np.signbit(x) == np.signbit(y))) | ((x != x) & (y != y))
        if not is_same.all():
            return f"gives {y[~is_same][0].item()!r} in place of {x[~is_same][0].item()!r}"
    return ""


def _layout(array: np.ndarray) -> tuple[object, ...]:
    """What a script can tell of an array's memory."""
    steps = [step for step, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return array.size and steps, array.flags.writeable
