"""The account of a run: its wall time, shared out among places so that none is counted twice.

Launches are timed exactly. The rest comes from samples, each of which goes to one place.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import dropwhile
from typing import TYPE_CHECKING, Literal, get_args

from xla_launch.metrics.events import Reason, Refusal, RegionRecord
from xla_launch.metrics.snapshot import Snapshot
from xla_launch.report import causes
from xla_launch.report.causes import Cause
from xla_launch.report.outline import Block, Outline, holds
from xla_launch.report.stacks import Activity, Line, Stack
from xla_launch.settings import Settings

if TYPE_CHECKING:
    from xla_launch.report.sampler import Samples

Part = Literal["compiled", "refused", "python", "libraries", "waiting", "overhead", "unmeasured"]
PARTS: tuple[Part, ...] = get_args(Part)

# These say that code is not worth compiling by itself, and not that it cannot be.
_VERDICTS = (Reason.TOO_SMALL, Reason.NO_GAIN, Reason.SLOWER)
# Python runs many iterations at a time unless each is long, so a run this long was one iteration.
LONG_ITERATION_SECONDS = 0.1
_SIDE_EXITS = "side exits of the "


@dataclass(eq=False)
class Place:
    """Somewhere that time went, other than compiled code.

    - `block`: the code that it is, or None if it is only a line, or ours.
    - `refusals`: what is in the way there, each with whether it is so on every path.
    - `lines`: its time by the innermost line of the script.
    - `compiled_inside`: the time of the compiled regions that ran inside it, which is not its own.
    """

    part: Part
    block: Block | None = None
    cause: Cause | None = None
    seconds: float = 0.0
    refusals: dict[Refusal, bool] = field(default_factory=dict)
    is_partly_compiled: bool = False
    lines: Counter[Line] = field(default_factory=Counter)
    compiled_inside: Counter[Block] = field(default_factory=Counter)


class Account:
    """The `parts` of a run's time, which add up to `seconds`, and the `places` that make them up.

    Without samples only the compiled part is known, and a refused place has the time of its hook.
    """

    def __init__(
        self,
        snapshot: Snapshot,
        samples: Samples | None,
        seconds: float,
        outline: Outline,
        settings: Settings,
    ) -> None:
        self._snapshot, self._outline = snapshot, outline
        launched = [x for x in snapshot.clusters if x.launches and not x.lost_to]
        self._compiled = {x.region for x in launched if x.region and "JAX" not in x.region.kind}
        self._regions = _regions_by_file(snapshot)
        self._refused = dict(self._refused_places())
        # A sample finds a function at its very start only if it is called all the time.
        starts = (x for stack in samples or () for x in stack.lines[-1:] if x.line == x.first_line)
        self._entered_often = {(x.file, x.line) for x in starts if x.function != "<module>"}
        self._entered_often |= {
            (x.file, x.first_line)
            for x in snapshot.regions.values()
            if x.kind == "function" and x.plain_runs > 1
        }
        self._others: dict[object, Place] = {}
        self._running: defaultdict[Place, set[RegionRecord]] = defaultdict(set)
        self._sampled_in: defaultdict[RegionRecord, float] = defaultdict(float)
        self._ran_in_compiled: set[RegionRecord] = set()
        self._called_back: dict[Place, Line] = {}
        self.is_sampled = samples is not None
        self.parts: dict[Part, float] = dict.fromkeys(PARTS, 0.0)
        self.saved_seconds = _saved_seconds(snapshot)
        if samples is None:
            self.parts["compiled"] = min(sum(_launch_seconds(snapshot).values()), seconds)
            self.parts["unmeasured"] = seconds - self.parts["compiled"]
            for region, place in self._refused.items():
                place.seconds = self.seconds_as_written(region)
        else:
            self._share_out(samples)
        for place, regions in self._running.items():
            assert place.block
            caller = self._called_back.get(place)
            place.cause = causes.left_alone(
                place.block, [*regions], place.seconds, settings, caller
            )
        self.seconds = sum(self.parts.values())
        refused = [x for region, x in self._refused.items() if not self._is_moot(region, x)]
        refused = _without_repeats(refused, self.is_sampled)
        places = [*refused, *self._others.values()]
        self.places = sorted(places, key=lambda place: -place.seconds)

    def seconds_as_written(self, region: RegionRecord | None) -> float:
        """A region's time with that of those inside it. A hook that is off misses some of it."""
        if region is None or _SIDE_EXITS in region.kind:
            return region.plain_seconds if region else 0.0
        return max(region.plain_seconds, self._sampled_in[region])

    def _is_moot(self, region: RegionRecord | None, place: Place) -> bool:
        """Whether a region was refused only by itself, and compiled as a part of one around it."""
        is_partly_compiled = place.is_partly_compiled or place.compiled_inside
        return region in self._ran_in_compiled and not (place.seconds or is_partly_compiled)

    def _refused_places(self) -> Iterator[tuple[RegionRecord | None, Place]]:
        """A place for each refused region, and one for the refusals that belong to no region."""
        snapshot = self._snapshot
        found: defaultdict[RegionRecord | None, dict[Refusal, bool]] = defaultdict(dict)
        for refusal, region in (*snapshot.refusals.items(), *snapshot.refused):
            is_overruled = refusal.reason in _VERDICTS and region in self._compiled
            if refusal in snapshot.refusals and not is_overruled:
                found[region][refusal] = True
        by_block = {_block(region): region for region in found if region}
        for (refusal, region), is_certain in snapshot.obstacles.items():
            if refused := region if region in found else by_block.get(_block(region)):
                found[refused].setdefault(refusal, is_certain)
        compiled = set(map(_block, self._compiled))
        for region, refusals in found.items():
            block = _block(region) if region else None
            yield region, Place("refused", block, None, 0.0, refusals, block in compiled)

    def _share_out(self, samples: Samples) -> None:
        executables: defaultdict[RegionRecord | None, dict[Stack, float]] = defaultdict(dict)
        launching = 0.0
        for stack, times in samples.items():
            if stack.activity is Activity.EXECUTABLE:
                running = reversed(self._running_regions(stack))
                launched = next((x for x in running if x in self._compiled), None)
                executables[launched][stack] = times.seconds
            elif stack.activity is Activity.LAUNCHING:
                launching += times.seconds
            elif stack.activity in causes.OVERHEAD:
                self._add_overhead(stack.activity, times.seconds)
            else:
                self._add(self._place_of(stack, times.is_waiting), stack, times.seconds)
                regions = self._running_regions(stack)
                for region in {*regions}:
                    self._sampled_in[region] += times.seconds
                self._ran_in_compiled.update(dropwhile(lambda x: x not in self._compiled, regions))
        timed = _launch_seconds(self._snapshot)
        unplaced = sum(x for region, x in timed.items() if region not in executables or not region)
        executing = sum(
            self._share_out_launches(region, found, timed[region] if region else unplaced)
            for region, found in executables.items()
        )
        compiled = self.parts["compiled"] = min(sum(timed.values()), executing + launching)
        self._add_overhead(Activity.HOOKS, executing + launching - compiled)
        self._move_time_to_side_exits()
        for place in (*self._refused.values(), *self._others.values()):
            self.parts[place.part] += place.seconds

    def _share_out_launches(
        self, launched: RegionRecord | None, sampled: dict[Stack, float], timed: float
    ) -> float:
        """Place the samples of a region's executables, and return the time that is truly theirs.

        A sample waits for the GIL, which an executable releases. So short launches get samples
        that belong to the code around them.
        """
        total = sum(sampled.values())
        share = timed / total if timed < total else 1.0
        for stack, seconds in sampled.items():
            for region in self._running_regions(stack):
                if launched and region in self._refused and _block(region) != _block(launched):
                    inside = self._refused[region].compiled_inside
                    inside[_block(launched)] += seconds * share  # type: ignore[assignment]
            if share < 1:
                self._add_around_launch(stack, launched, seconds * (1 - share))
        return total * share

    def _add(self, place: Place, stack: Stack, seconds: float) -> None:
        place.seconds += seconds
        if stack.lines:
            place.lines[stack.lines[-1]] += seconds  # type: ignore[assignment]

    def _add_overhead(self, activity: Activity, seconds: float) -> None:
        if seconds > 0:
            self._other("overhead", None, causes.OVERHEAD[activity]).seconds += seconds

    def _add_around_launch(
        self, stack: Stack, launched: RegionRecord | None, seconds: float
    ) -> None:
        """Add time to the code that runs between a region's launches."""
        if launched is None:
            return self._add_overhead(Activity.HOOKS, seconds)
        blocks = self._outline.around(stack.lines[-1])
        if not any(x.repeats and x.first_line < launched.first_line for x in blocks):
            stack = stack._replace(lines=stack.lines[:-1])
        is_library = bool(stack.lines and stack.lines[-1].callee)
        stack = stack._replace(activity=Activity.LIBRARY if is_library else Activity.SCRIPT)
        if is_library or self._repeated_block(stack):
            return self._add(self._place_of(stack, False, launched), stack, seconds)
        return self._add(self._compiled_place(launched), stack._replace(lines=()), seconds)

    def _place_of(
        self, stack: Stack, is_waiting: bool, left_out: RegionRecord | None = None
    ) -> Place:
        """The one place that a sample of the script or of a library belongs to."""
        line = stack.lines[-1] if stack.lines else None
        if stack.activity is Activity.IMPORT:
            return self._other("libraries", None, causes.IMPORTING, line)
        if is_waiting:
            return self._other("waiting", None, causes.WAITING, line)
        running = [x for x in self._running_regions(stack) if x is not left_out]
        if place := self._judged_place(running):
            return place
        if line is None:
            return self._other("libraries", None, Cause("in code that the script did not call"))
        is_pending = any(x.stage in ("traced", "compiling") for x in running)
        if line.callee and not is_pending:
            return self._other("libraries", None, causes.in_library(line), line)
        block = self._repeated_block(stack)
        if block is None or (not is_pending and self._has_long_iterations(line, running)):
            return self._other("libraries", None, causes.LONG_OPERATION, line)
        place = self._other("python", block, None)
        self._running[place].update(running)
        if len(stack.lines) > 1 and stack.lines[-2].callee and not block.repeats:
            self._called_back[place] = stack.lines[-2]
        return place

    def _judged_place(self, running: list[RegionRecord]) -> Place | None:
        """The place of the running region whose compilation or refusal best explains a sample."""
        for region in reversed(running):
            if region in self._compiled:
                return self._refused.get(region) or self._compiled_place(region)
        # Short code that is not worth compiling alone would be a part of the loop around it.
        refused = [x for x in reversed(running) if x in self._refused and _SIDE_EXITS not in x.kind]
        for region in refused:
            reasons = {refusal.reason for refusal in self._refused[region].refusals}
            if not reasons.issubset(_VERDICTS) or (
                region.kind == "loop" and Reason.TOO_SMALL not in reasons
            ):
                return self._refused[region]
        return self._refused[refused[0]] if refused else None

    def _compiled_place(self, region: RegionRecord) -> Place:
        return self._other("python", _block(region), causes.in_compiled_code(region))

    def _move_time_to_side_exits(self) -> None:
        """Of a compiled loop's time as written, give its side exits what they were timed at."""
        compiled = {_block(region): region for region in self._compiled}
        for region, exits in self._refused.items():
            if region and _SIDE_EXITS in region.kind and (loop := compiled.get(_block(region))):
                rest = self._refused.get(loop) or self._compiled_place(loop)
                exits.seconds, exits.lines = min(region.plain_seconds, rest.seconds), Counter()
                rest.seconds -= exits.seconds

    def _running_regions(self, stack: Stack) -> list[RegionRecord]:
        """The regions that a stack is in, the outermost first."""
        return [
            region
            for line in stack.lines
            for block, region in self._regions.get(line.file, ())
            if holds(block, line)
        ]

    def _repeated_block(self, stack: Stack) -> Block | None:
        """The loop, or else the function, that makes the innermost line run again and again."""
        lines = stack.lines
        for position in reversed(range(len(lines))):
            blocks = self._outline.around(lines[position])
            function = next((x for x in blocks if not x.repeats), None)
            if function and function.kind != "function":
                return function
            if loop := next((x for x in blocks if x.repeats), None):
                return loop
            if function and stack.is_recursive:
                return function._replace(kind="recursion")
            if function and position and lines[position - 1].callee:
                return function
        # A callback from C, as from `map`, leaves no frame between.
        for line in reversed(lines):
            if (line.file, line.first_line) in self._entered_often:
                return next(iter(self._outline.around(line)), None)
        return None

    def _has_long_iterations(self, line: Line, running: list[RegionRecord]) -> bool:
        """Whether the loop right around a line was timed, and spends long in each iteration."""
        innermost = self._outline.around(line)[-1:]
        loops = (x for x in running if x.kind == "loop" and _block(x) in innermost)
        return any(0 < LONG_ITERATION_SECONDS * x.plain_runs < x.plain_seconds for x in loops)

    def _other(
        self, part: Part, block: Block | None, cause: Cause | None, line: Line | None = None
    ) -> Place:
        key = part, block, cause, line and line[:2]
        if key not in self._others:
            self._others[key] = Place(part, block, cause)
        return self._others[key]


def _block(region: RegionRecord) -> Block:
    kind = region.kind.removeprefix(_SIDE_EXITS)
    return Block(kind, region.file, region.first_line, region.last_line)


def _regions_by_file(snapshot: Snapshot) -> dict[str, list[tuple[Block, RegionRecord]]]:
    """All regions, with the outer ones of each file first."""
    refused = (region for _, region in snapshot.refused)
    compiled = (cluster.region for cluster in snapshot.clusters)
    regions = dict.fromkeys(filter(None, (*snapshot.regions.values(), *refused, *compiled)))
    by_file = defaultdict(list)
    for x in sorted(regions, key=lambda x: (x.first_line, -x.last_line, x.kind == "loop")):
        by_file[x.file].append((_block(x), x))
    return by_file


def _without_repeats(places: list[Place], has_own_times: bool) -> list[Place]:
    """Fold each refused place into the costliest other one that has just the same refusals."""
    kept: dict[frozenset[Refusal], Place] = {}
    for place in sorted(places, key=lambda x: (-x.seconds, x.block is None)):
        first = kept.setdefault(frozenset(place.refusals), place)
        if first is not place and has_own_times:
            first.seconds += place.seconds
            first.lines.update(place.lines)
    return [*kept.values()]


def _launch_seconds(snapshot: Snapshot) -> dict[RegionRecord | None, float]:
    """Each region's time in launches, with their guards and commits where those are timed."""
    totals: defaultdict[RegionRecord | None, float] = defaultdict(float)
    for cluster in snapshot.clusters:
        totals[cluster.region] += cluster.launch_seconds
    return {key: max(x, key.launch_seconds if key else 0.0) for key, x in totals.items()}


def _saved_seconds(snapshot: Snapshot) -> float | None:
    """What the launches saved, as far as it was measured. None if none of it was."""
    regions = {cluster.region for cluster in snapshot.clusters if cluster.region}
    savings = [x.saved_seconds for x in regions if x.saved_seconds is not None]
    savings += [
        x.launch_seconds * (x.speedup - 1)
        for x in snapshot.clusters
        if x.speedup and x.region and "JAX" in x.region.kind
    ]
    return sum(savings) if savings else None
