"""The record of a trace's library calls, from which each launch binds its callees."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from xla_launch.frontends.numpy.symbolic.frames import Slot
from xla_launch.frontends.numpy.symbolic.values import HostValue
from xla_launch.ops.builder import Symbol

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.rules.calling.arguments import LaunchObject
    from xla_launch.frontends.numpy.rules.calling.invocation import Invocation
    from xla_launch.frontends.numpy.rules.calling.results import ResultType


class CallSite(NamedTuple):
    """One library call in the graph. `key` is the same in every trace of the region."""

    key: object
    call: Invocation
    operand_count: int
    objects: list[HostValue | LaunchObject]
    needs_copies: bool
    result: ResultType
    # Whether its arguments stay the same during a launch, which then makes the call only once.
    is_invariant: bool


@dataclass
class CallSites:
    """A trace's library calls.

    - `observed`: the result types that earlier launches met in place of the traced ones, by key.
    - `prefers_calls`: whether a function is called even though it has a definition.
    - `handle`: the graph input through which a launch reaches its callees.
    - `samples`: what the trials gave for each result, as stand-ins for the calls that follow.
    - `opaque`: the script's objects that callees look into, out of the tracer's sight.
    - `held`: the same for declared functions, and for the lists that deferred objects are made of.
    - `read_slots`: the variables that functions declared pure read, each with a function's name.
    - `pivots`: the results that a factorization gave, whose samples are valid as indices.
    - `seconds`: what the trials took, for one call or launched iteration of the region.
    - `may_warn`: whether a native call may raise a warning, which a launch must then catch.
    - `has_partial_definitions`: whether a definition stops the launch on data that it leaves out.
    """

    observed: Mapping[object, Any]
    prefers_calls: bool
    sites: list[CallSite] = field(default_factory=list)
    handle: Symbol | None = None
    samples: dict[Symbol, np.ndarray] = field(default_factory=dict)
    opaque: list[HostValue] = field(default_factory=list)
    held: list[HostValue] = field(default_factory=list)
    read_slots: dict[Slot, str] = field(default_factory=dict)
    pivots: set[Symbol] = field(default_factory=set)
    seconds: float = 0.0
    may_warn: bool = False
    has_partial_definitions: bool = False
