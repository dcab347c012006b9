"""Sorting and searching, in NumPy's order: NaN is last, and the two zeros are equal."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops import operands
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.lax_expressions import LaxExpr, where
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import BOOL, INDEX, Computation
from xla_launch.ops.registry import EVERY_KIND, NANOSECOND, Array, Host, TypeList, register

SIDES = ("left", "right")
# Past this many elements, NumPy sorts faster by more than a launch costs.
MAX_COMPILED_SORT = 512


@register
class Sort(Computation):
    """`np.sort` along `axis`. Only its host kernel has NumPy's order of `0.0` and `-0.0`."""

    exact_kinds = "biu"
    kinds = "biuf"
    element_cost = 30.0

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        operands.checked_axis(node, inputs[0])
        return inputs[0]

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.sort(inputs[0], node.attr("axis", int))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return xla.lax.sort(inputs[0], node.attr("axis", int), is_stable=True)

    def slower_compiled(self, node: Node, *inputs: TensorType) -> bool:
        return inputs[0].size > MAX_COMPILED_SORT


@register
class ArgSort(Sort):
    """The indices that sort the operand along `axis`, stably."""

    exact_kinds = "biuf"

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return TensorType(INDEX, super().infer(node, *inputs).shape)

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.argsort(inputs[0], node.attr("axis", int), stable=True)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, axis = inputs[0], node.attr("axis", int)
        positions = xla.lax.broadcasted_iota(INDEX, x.shape, axis)
        return xla.lax.sort((x, positions), axis, is_stable=True, num_keys=1)[1]


@register
class UnstableArgSort(ArgSort):
    """`np.argsort` of the default kind. Only its host kernel has NumPy's order of ties."""

    exact_kinds = ""

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.argsort(inputs[0], node.attr("axis", int))


@register
class SearchSorted(Computation):
    """Where each element of the second operand belongs in the first, on the given `side`."""

    exact_kinds = EVERY_KIND
    kinds = "biuf"
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        operands.checked_choice(node, "side", SIDES)
        operands.common_dtype(node, inputs)
        if len(inputs[0].shape) != 1:
            raise operands.operand_error(node, inputs, "the sorted operand is not a vector")
        return TensorType(INDEX, inputs[1].shape)

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.searchsorted(inputs[0], inputs[1], operands.checked_choice(node, "side", SIDES))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        table, keys = xla.jnp.asarray(inputs[0]), LaxExpr(xla, inputs[1])
        left = node.attr("side", str) == "left"

        def step_past(position: LaxExpr, count: int) -> LaxExpr:
            """Move on by `count`, if the last of that many entries belongs before the key."""
            probe = position + (count - 1)
            entry = LaxExpr(xla, table.at[probe.array].get(mode="promise_in_bounds"))
            before = _precedes(entry, keys) if left else ~_precedes(keys, entry)
            return where(before, position + count, position)

        position, remaining = LaxExpr(xla, xla.lax.full(keys.shape, 0, INDEX)), len(table)
        while remaining:
            position = step_past(position, (remaining + 1) // 2)
            remaining //= 2
        return position.array

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        # In a table that is out of order, the answer depends on the path of the search.
        return g.op("LogicalNot", g.op("IsSorted", inputs[0]))

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        return (1 + outputs[0].size * inputs[0].size.bit_length()) * NANOSECOND


@register
class IsSorted(Computation):
    """A bool scalar: whether a vector is in ascending order."""

    exact_kinds = EVERY_KIND
    kinds = "biuf"
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return TensorType(BOOL, ())

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        earlier, later = inputs[0][:-1], inputs[0][1:]
        return ((earlier <= later) | np.isnan(later)).all()

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x = LaxExpr(xla, inputs[0])
        if x.size < 2:
            return np.array(True)
        falls = _precedes(x.slice(0, 1, x.size), x.slice(0, 0, x.size - 1))
        return xla.reductions.extreme(~falls, "min", (0,)).array


def _precedes(x: LaxExpr, y: LaxExpr) -> LaxExpr:
    """Whether `x` sorts strictly before `y`."""
    return (x < y) | (y.is_nan() & ~x.is_nan()) if x.kind == "f" else x < y
