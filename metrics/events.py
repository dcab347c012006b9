"""The records that explain a run: what was compiled, and what was not and why."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum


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
    """A loop, a function body or a run of statements, and the time that it ran as written."""

    kind: str
    file: str
    first_line: int
    last_line: int
    plain_seconds: float = 0.0


@dataclass(eq=False)
class ClusterRecord:
    """One executable. `name` is the hash of its function's structure."""

    name: str
    device: str
    ops: int
    region: RegionRecord | None = None
    compile_seconds: float = 0.0
    launches: int = 0
    # Plain time over compiled time, once the policy has measured both.
    speedup: float | None = None
