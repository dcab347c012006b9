"""Trying our version of a draw beside the real one, which decides whether ours is used."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.rules.drawing.states import Kind, public_state
from xla_launch.graph import Function
from xla_launch.ops.evaluation import evaluate
from xla_launch.ops.registry import Array, lookup

Draw = Callable[[Any], Any]


class _PureHost:
    """Runs the functions inside ops, on their host kernels."""

    def __init__(self) -> None:
        self.state: dict[object, Any] = {}

    def call(self, function: Function, arguments: Sequence[Array]) -> Sequence[Array]:
        return evaluate(function, arguments, lambda node, xs: lookup(node).run(node, self, *xs))


def run_on_host(function: Function, arguments: Sequence[Array]) -> Sequence[Array]:
    with np.errstate(all="ignore"):
        return _PureHost().call(function, arguments)


@cache
def agree(kind: Kind, real: Draw, ours: Draw) -> bool:
    """Whether two ways to draw give the same numbers, and leave a generator in the same state."""
    first, second = kind.seeded(0), kind.seeded(0)
    try:
        are_equal = all(np.array_equal(real(first), ours(second)) for _ in range(8))
    except Exception:
        return False
    return are_equal and public_state(first) == public_state(second)
