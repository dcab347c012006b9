"""Listing all the obstacles in a region, for a report. A trace stops at the first."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from time import thread_time

from xla_launch.frontends.numpy.dispatch.specialization import Specialization
from xla_launch.frontends.numpy.dispatch.tracing import FailedTrace
from xla_launch.frontends.numpy.source.source_map import Region
from xla_launch.frontends.numpy.tracer.obstacles import SURVEY, Survey
from xla_launch.graph import Location
from xla_launch.metrics.events import Reason, Refusal
from xla_launch.runtime.process.signals import is_from_script

# Each round is a whole trace, and finds at least one obstacle.
MAX_ROUNDS = 32

TraceRegion = Callable[[Region], Specialization | FailedTrace]


def obstacles_in(
    region: Region, trace: TraceRegion, seconds: float, only_body: bool
) -> dict[Refusal, bool]:
    """Find the region's obstacles, each with whether it is in the way whatever branches are taken.

    The region is traced again and again, each time without the statements that were refused.
    No round starts after `seconds` of work.
    `only_body` is for a loop over something that no trace can be given.
    """
    survey, found = Survey(), dict[Refusal, bool]()
    region = _body_of(survey, region) if only_body else region
    token, deadline = SURVEY.set(survey), thread_time() + seconds
    try:
        for _ in range(MAX_ROUNDS):
            next_region = _round(survey, region, trace, found)
            if next_region is None or thread_time() > deadline:
                break
            region = next_region
    except Exception as error:  # No rule expects the values that a skipped statement leaves.
        if is_from_script(error):
            raise
    finally:
        SURVEY.reset(token)
    return found


def _round(
    survey: Survey, region: Region, trace: TraceRegion, found: dict[Refusal, bool]
) -> Region | None:
    """Trace once, and add to `found`. Returns what to trace next, if that may show more."""
    skipped = len(survey.skipped)
    result = trace(region)
    fatal = result.refusal if isinstance(result, FailedTrace) else None
    start = Location(region.file, region.statements[0].lineno)
    exits = [x.record(start) for x in survey.side_exits]
    met = {x: False for x in exits if x in survey.blamed} | survey.callees
    if fatal and not (skipped and _may_be_consequence(survey, fatal)):
        met[fatal] = True
    for refusal, is_certain in met.items():
        found[refusal] = is_certain or found.get(refusal, False)
    survey.skipped.update(survey.blamed[x] for x in (fatal, *met) if x and x in survey.blamed)
    if fatal and fatal not in survey.blamed and region.kind == "loop" and not region.collection:
        # The loop itself is in the way, perhaps before its body was reached.
        return _body_of(survey, region)
    is_too_large = fatal and fatal.reason is Reason.TOO_LARGE
    return region if len(survey.skipped) > skipped and not is_too_large else None


def _body_of(survey: Survey, loop: Region) -> Region:
    """A region that passes over the loop, and so goes through its body once."""
    survey.skipped.add(loop.statements[0])
    return replace(loop, kind="statements")


def _may_be_consequence(survey: Survey, refusal: Refusal) -> bool:
    """Whether a loop or the whole region may be refused only for what skipping has left."""
    statement = survey.blamed.get(refusal)
    if statement and not hasattr(statement, "body"):
        return False
    names_a_guess = any(f"`{name}`" in refusal.detail for name in survey.guessed)
    is_about_variables = refusal.reason in (Reason.UNSTABLE_TYPE, Reason.ALIASING)
    return refusal.reason is Reason.WOULD_RAISE or (is_about_variables and names_a_guess)
