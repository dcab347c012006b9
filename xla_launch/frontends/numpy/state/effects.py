"""The record of a trace's effects: its prints, log messages, writes and progress bar updates."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from xla_launch.frontends.numpy.symbolic.frames import Frame
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.values import HostValue

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.rules.access.row_logs import RowLog


class Call(NamedTuple):
    """A call expression that is being traced. The result of a statement is not used."""

    frame: Frame
    node: ast.Call
    is_statement: bool


@dataclass
class EffectLog:
    """A trace's effects, which a launch collects and its commit replays.

    - `collects_branches`: whether an effect under a branch is collected, or is a side exit.
    - `has_side_exits`: whether any was made a side exit for that reason.
    - `has_inner_side_exits`: whether one of those is in an inner loop, which is a region too.
    - `seconds`: what formatting is expected to take, for one call or launched iteration.
    - `rows`: the collected arguments. None until the first effect.
    - `csv_writers`: the writers that the effects go through.
    - `consulted`: lists of the dicts and lists that decide what is written, and where.
    - `is_in_memory`: whether all of them write to a `StringIO`, and so can neither fail nor block.
    - `trip`: the current iteration of the region's own loop, counted from the launch's first.
    - `call`: the innermost call that is being traced.
    """

    collects_branches: bool
    has_side_exits: bool = False
    has_inner_side_exits: bool = False
    seconds: float = 0.0
    rows: RowLog | None = None
    csv_writers: list[HostValue] = field(default_factory=list)
    consulted: list[HostValue] = field(default_factory=list)
    is_in_memory: bool = True
    trip: Index = 0
    call: Call | None = None
