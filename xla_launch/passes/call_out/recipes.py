"""The table of recipes, and what a recipe is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from xla_launch.graph import Function, Node
from xla_launch.ops.calls.layouts import Layout, layouts_of, lengths_of
from xla_launch.ops.expressions import Expr
from xla_launch.ops.registry import Op, lookup


class Experiment(NamedTuple):
    """A function, and the arguments on which its compiled code must match its host kernels."""

    function: Function
    samples: list[list[np.ndarray]]


# Whether the experiment of this name passes on this machine.
Probe = Callable[[str, Callable[[], Experiment]], bool]


class DoesNotFit(Exception):
    """Raised by a recipe that does not cover the node."""


def require(condition: object) -> None:
    if not condition:
        raise DoesNotFit


class Argument(NamedTuple):
    """An array operand: its tensor, its layout, and the run-time length of each ragged axis."""

    x: Expr
    layout: Layout
    lengths: dict[int, Expr]


@dataclass(frozen=True)
class CallSite:
    """A node that is to be replaced, with its inputs as expressions."""

    node: Node
    inputs: Sequence[Expr]
    # None outside loops, where a call costs too little to be worth a probe.
    probe: Probe | None

    @property
    def op(self) -> Any:
        return lookup(self.node)

    @property
    def result(self) -> Any:
        """The type of the node's result."""
        return self.op.infer(self.node, *(x.tensor.type for x in self.inputs))

    @property
    def arguments(self) -> list[Argument]:
        layouts, lengths = layouts_of(self.node, self.inputs), lengths_of(self.node, self.inputs)
        return [*map(Argument, self.inputs, layouts, lengths)]


class Recipe(NamedTuple):
    op_class: type[Op]
    write: Callable[[CallSite], Expr]
    # False if it runs the very loop that the host kernel would, on the same kind of operands.
    needs_trial: bool


# In the order of preference.
RECIPES: list[Recipe] = []


def recipe(
    *op_classes: type[Op], needs_trial: bool = True
) -> Callable[[Callable[[CallSite], Expr]], Callable[[CallSite], Expr]]:
    """A decorator that adds a recipe for the ops of these classes."""

    def add(write: Callable[[CallSite], Expr]) -> Callable[[CallSite], Expr]:
        RECIPES.extend(Recipe(op_class, write, needs_trial) for op_class in op_classes)
        return write

    return add
