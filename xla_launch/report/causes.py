"""Why time was spent outside compiled code although nothing was refused, and what to do."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import NamedTuple

from xla_launch.metrics.events import Reason, RegionRecord
from xla_launch.ownership import ARRAY_LIBRARIES, is_within
from xla_launch.report.outline import Block
from xla_launch.report.reasons import GUIDANCE
from xla_launch.report.stacks import Activity, Line
from xla_launch.runtime.policy.cost_model import FIRST_TRACE_SECONDS, SAMPLED_VISIT_SECONDS
from xla_launch.settings import Settings

# Fewer stops than this do not explain a region's time.
FREQUENT_STOPS = 3
_TRY_IT = "run with --compile always to try it anyway"
_STOPS = {
    Reason.RUNTIME_CHECK: "met an error, a NaN, an infinity or a very long inner loop",
    Reason.CONFLICT: "had its data changed by a thread or a signal handler",
}


class Cause(NamedTuple):
    """What some time went to. There is advice wherever the user can do something."""

    detail: str
    advice: str = ""


IMPORTING = Cause("importing")
WAITING = Cause("waiting, as for input, output, a timer or another process")
LONG_OPERATION = Cause("in single long calls or operations, where Python itself takes no time")
OVERHEAD = {
    Activity.TRACING: Cause("reading the script's hot code, and loading what compiles it"),
    Activity.COMPILING: Cause("waiting for the compiler"),
    Activity.HOOKS: Cause("starting, timing the script's code and checking its values"),
}


def in_library(line: Line) -> Cause:
    """The cause for time in a library's function."""
    package = line.package
    if not package:
        return Cause("in code that has no file, such as that given to `exec`")
    detail = f"in `{line.callee}` of {package}"
    if package == "jax":
        return Cause("in JAX, which runs these calls one by one or has compiled them itself")
    if package in ARRAY_LIBRARIES or package in sys.stdlib_module_names:
        return Cause(detail)
    return Cause(detail, f"if that is plain Python and NumPy, add {package} to `include_modules`")


def in_compiled_code(region: RegionRecord) -> Cause:
    """The cause for the time that a region which is compiled has run as written."""
    for reason, event in _STOPS.items():
        if (count := region.stops.get(reason, 0)) >= FREQUENT_STOPS:
            detail = f"compiled, but Python took over {count:,} times, when it {event}"
            return Cause(detail, GUIDANCE[reason].advice)
    return Cause("compiled, but run as written until that was ready, and to compare their speeds")


def left_alone(
    block: Block,
    regions: Sequence[RegionRecord],
    seconds: float,
    settings: Settings,
    caller: Line | None,
) -> Cause:
    """The cause for a block that was neither compiled nor refused.

    `regions` are those in it and around it that were running, and `seconds` is its time.
    `caller` is the line in whose library call the block was called back, if it was.
    """
    stages = {region.stage for region in regions}
    own = [x for x in regions if x.file == block.file and _overlap(x, block)]
    if settings.compile == "never":
        return Cause("compiling is switched off", "run without --compile never")
    if module := _excluded_module(block.file, settings):
        return Cause(f"the module {module} is excluded", "take it out of `exclude_modules`")
    if "eager JAX" in stages:
        return Cause("its JAX calls are compiled together; this is the Python between them")
    if "compiling" in stages:
        advice = "run it again, so that compiling starts at once"
        return Cause("it had ended before its compiled code was ready", advice)
    if "traced" in stages:
        return Cause("it can be compiled, but too little of it was left for that to pay", _TRY_IT)
    return _timed(own, seconds, caller) if own else _without_hook(block)


def _timed(regions: Sequence[RegionRecord], seconds: float, caller: Line | None) -> Cause:
    """The cause for code that has a hook, and was never traced."""
    timed = max(regions, key=lambda region: region.plain_seconds)
    if not timed.plain_runs:
        advice = "run it without a debugger, and outside `outside_compilation` and `disable`"
        return Cause("compiling was paused while it ran", advice)
    if timed.plain_seconds < min(SAMPLED_VISIT_SECONDS * timed.plain_runs, seconds / 2):
        detail = "each run of it is too short to gain by itself"
        if caller:
            advice = (
                f"only a loop of your own in place of `{caller.callee}` can be compiled with it"
            )
            return Cause(f"{detail}, and `{caller.callee}` of {caller.package} calls it", advice)
        advice = "call it from a `for` loop in a function, which is then compiled as a whole"
        return Cause(detail, advice)
    if seconds < 2 * FIRST_TRACE_SECONDS:
        return Cause("it ran too briefly for compiling to pay", _TRY_IT)
    return Cause("it ran too few times, or in too short stretches, to be tried", _TRY_IT)


def _without_hook(block: Block) -> Cause:
    if block.kind in ("generator", "coroutine"):
        advice = "move its inner work into an ordinary function"
        return Cause(f"a {block.kind} is not compiled by itself", advice)
    if block.kind == "recursion":
        return Cause("a function that calls itself is not compiled", "write it as a loop")
    if block.kind == "comprehension":
        advice = "write it as a `for` loop in a function"
        return Cause("this comprehension is not compiled by itself", advice)
    advice = "run with --compile always to see what keeps it from being compiled"
    return Cause("it was passed over, since it did not look like arithmetic that can gain", advice)


def _overlap(region: RegionRecord, block: Block) -> bool:
    return region.first_line <= block.last_line and block.first_line <= region.last_line


def _excluded_module(file: str, settings: Settings) -> str | None:
    for name, module in [*sys.modules.items()] if settings.exclude_modules else ():
        is_excluded = is_within(name, settings.exclude_modules)
        if is_excluded and getattr(module, "__dict__", {}).get("__file__") == file:
            return name
    return None
