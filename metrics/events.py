"""The records that explain a run: what was compiled, and what was not and why."""

from __future__ import annotations

from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, Literal, NamedTuple

# What a cluster lost its trial to, if it did.
Winner = Literal["", "plain code", "another cluster"]


class Reason(StrEnum):
    """Why code ran uncompiled. A closed set: each value is a metric label."""

    UNSUPPORTED_CALL = "unsupported_call"
    UNSUPPORTED_SYNTAX = "unsupported_syntax"
    UNSUPPORTED_TYPE = "unsupported_type"
    DATA_DEPENDENT_SHAPE = "data_dependent_shape"
    UNSTABLE_TYPE = "unstable_type"
    ALIASING = "aliasing"
    WOULD_RAISE = "would_raise"
    ERROR_STATE = "error_state"
    EXCLUDED = "excluded"
    TOO_LARGE = "too_large"
    TOO_SMALL = "too_small"
    NO_GAIN = "no_gain"
    SLOWER = "slower"
    MEGAMORPHIC = "megamorphic"
    SIDE_EXIT = "side_exit"
    RUNTIME_CHECK = "runtime_check"
    CONFLICT = "conflict"
    COMPILE_ERROR = "compile_error"
    LAUNCH_ERROR = "launch_error"
    CHECK_FAILED = "check_failed"
    INTERNAL_ERROR = "internal_error"


@dataclass(frozen=True)
class Refusal:
    """One cause of uncompiled code, in the user's terms."""

    reason: Reason
    file: str
    line: int
    detail: str
    advice: str = ""


@dataclass(eq=False)
class RegionRecord:
    """A loop, a function body or a run of statements, and the time that it ran as written.

    - `stage`: how far it got towards a launch, or that it was left to the eager JAX front end.
    - `launch_seconds`: the time of its launches, with their guards and commits.
    - `saved_seconds`: how much longer Python would have taken for those, once that is measured.
    - `stops`: how often Python had to do a launch's work again, by the reason.
    """

    kind: str
    file: str
    first_line: int
    last_line: int
    plain_seconds: float = 0.0
    plain_runs: int = 0
    stage: Literal["", "traced", "compiling", "eager JAX"] = ""
    launch_seconds: float = 0.0
    saved_seconds: float | None = None
    stops: dict[Reason, int] = field(default_factory=dict, init=False)

    def ran_plain(self, seconds: float) -> None:
        """Count one run of the region as written."""
        self.plain_seconds += seconds
        self.plain_runs += 1

    def launched(self, seconds: float, plain_seconds: float | None) -> None:
        """Count launches, and the time that Python would have taken for them if it is known."""
        self.launch_seconds += seconds
        if plain_seconds is not None:
            self.saved_seconds = (self.saved_seconds or 0.0) + plain_seconds - seconds


class Recompilation(NamedTuple):
    """A region's need for another executable, with changes like `u: int64[9] -> int64[10]`."""

    region: RegionRecord
    changes: tuple[str, ...]


@dataclass
class Span:
    """A stretch of a cluster's timeline, by `time.monotonic`."""

    kind: str
    start: float
    end: float
    count: int = 1


@dataclass
class ClusterDetails:
    """A cluster's graph, StableHLO and timeline, kept only for `--report` and for tests."""

    # The cluster's graph, and the types of its arguments.
    function: Any
    types: Any
    # Compressed with zlib.
    stablehlo: bytes = b""
    spans: list[Span] = field(default_factory=list)


@dataclass(eq=False)
class ClusterRecord:
    """The counts and times of one executable. `name` is a hash of its function's structure."""

    name: str
    # A parallel launch has several devices, with commas between them.
    device: str
    ops: int
    region: RegionRecord | None = None
    compile_seconds: float = 0.0
    launches: int = 0
    # The time as written over the compiled time, once the policy has measured both.
    speedup: float | None = None
    launch_seconds: float = 0.0
    details: ClusterDetails | None = None
    # What it lost to, if it was tried and is no longer in use.
    lost_to: Winner = ""
