"""Logical and bitwise ops."""

from __future__ import annotations

import numpy as np

from xla_launch.ops.lax_expressions import LaxExpr
from xla_launch.ops.pointwise.elementwise import Elementwise, register_ufunc
from xla_launch.ops.registry import EVERY_KIND


class Logical(Elementwise):
    """An op on the truth of its operands, which may be of any dtype."""

    exact_kinds = EVERY_KIND

    def formula(self, *operands: LaxExpr) -> LaxExpr:
        return super().formula(*[x.is_true() for x in operands])


Logical.define("LogicalAnd", np.logical_and, primitive="bitwise_and")
Logical.define("LogicalOr", np.logical_or, primitive="bitwise_or")
Logical.define("LogicalXor", np.logical_xor, primitive="bitwise_xor")
Logical.define("LogicalNot", np.logical_not, primitive="bitwise_not")


class Bitwise(Elementwise):
    """An op on the bits of integers or bools."""

    exact_kinds = "biu"


Bitwise.define("BitwiseAnd", np.bitwise_and, primitive="bitwise_and")
Bitwise.define("BitwiseOr", np.bitwise_or, primitive="bitwise_or")
Bitwise.define("BitwiseXor", np.bitwise_xor, primitive="bitwise_xor")
Bitwise.define("Invert", np.invert, primitive="bitwise_not")
Bitwise.define("LeftShift", np.left_shift, primitive="shift_left")
Bitwise.define("RightShift", np.right_shift, formula=LaxExpr.__rshift__)


@register_ufunc(np.bitwise_count)
class BitwiseCount(Bitwise):
    """The number of bits that are set in the absolute value."""

    def formula(self, x: LaxExpr) -> LaxExpr:
        return abs(x).apply("population_count")
