"""Special functions that NumPy lacks."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xla_launch.graph import Node
from xla_launch.ops.calls.libm import call_scalar_function
from xla_launch.ops.expressions import Expr, unary_gradient
from xla_launch.ops.pointwise.transcendental import Transcendental
from xla_launch.ops.registry import Array, Host, Partials, register


class SpecialFunction(Transcendental):
    """A function of one real float for which NumPy has no ufunc."""

    def result_dtype(self, node: Node, *dtypes: np.dtype[Any]) -> np.dtype[Any] | None:
        return dtypes[0] if dtypes[0].kind == "f" else None


@register
class Logistic(SpecialFunction):
    """The sigmoid `1 / (1 + exp(-x))`."""

    primitive = "logistic"
    gradient = unary_gradient(lambda dy, y, x: dy * y * (1 - y))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return 1 / (1 + np.exp(-inputs[0]))


@register
class Erf(SpecialFunction):
    """The error function."""

    libm = "erf"
    primitive = "erf"
    slope_at_zero = 2 / math.sqrt(math.pi)

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return call_scalar_function(f"c.{self.libm}", *inputs)

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        return [dy * self.slope_at_zero * (-inputs[0].op("Square")).op("Exp")]


@register
class Erfc(Erf):
    """The complementary error function."""

    libm = "erfc"
    primitive = "erfc"
    slope_at_zero = -Erf.slope_at_zero
