"""Reductions, and the running sums and products along an axis."""

from __future__ import annotations

import functools
import math

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.builder import Builder, Symbol
from xla_launch.ops.calls.layouts import padded, presented
from xla_launch.ops.expressions import Expr
from xla_launch.ops.lax_expressions import LaxExpr, where
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import BOOL, INDEX, Computation, checked_axis, operand_error
from xla_launch.ops.pointwise.arithmetic import Add, complex_product
from xla_launch.ops.pointwise.elementwise import broadcast_shape
from xla_launch.ops.registry import EVERY_KIND, Array, Host, Partials, register


class Reduction(Computation):
    """A reduction over `axes`, which the result drops. It has the operand's dtype."""

    exact_kinds = "biu"

    ufunc: np.ufunc
    element_cost = 0.2
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        dtype, shape = inputs[0]
        axes = node.list_attr("axes", int)
        kept = tuple(n for axis, n in enumerate(shape) if axis not in axes)
        if len(kept) + len(axes) != len(shape):
            raise operand_error(node, inputs, f"{axes} are not distinct axes of it")
        if self.ufunc.identity is None and any(shape[axis] == 0 for axis in axes):
            raise operand_error(node, inputs, "a reduced axis is empty")
        return TensorType(dtype, kept)

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        axes, dtype = node.list_attr("axes", int), inputs[0].dtype
        if self.is_exact(*inputs):
            return self.ufunc.reduce(inputs[0], axes, dtype)
        result = self.ufunc.reduce(presented(node, inputs)[0], axes, dtype)
        return padded(result, self.infer(node, TensorType.of(inputs[0])))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, shape = LaxExpr(xla, inputs[0]), self.infer(node, TensorType.of(inputs[0])).shape
        if not x.size:
            return x.like(self.ufunc.identity or 0).broadcast(shape).array
        return self.lower_nonempty(x, node.list_attr("axes", int)).array

    def lower_nonempty(self, x: LaxExpr, axes: tuple[int, ...]) -> LaxExpr:
        """The lowering for an operand that has elements."""
        raise NotImplementedError


@register
class Sum(Reduction):
    """The sum over `axes`."""

    ufunc = np.add
    raises_fp_errors = True
    propagates_nan = (0,)
    is_fusing_reduction = True

    def lower_nonempty(self, x: LaxExpr, axes: tuple[int, ...]) -> LaxExpr:
        return x.xla.reductions.total(x, axes)

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        return [dy.with_axes(node.list_attr("axes", int)).broadcast(inputs[0].shape)]


@register
class Prod(Reduction):
    """The product over `axes`."""

    ufunc = np.multiply
    raises_fp_errors = True
    propagates_nan = (0,)
    element_cost = 1.0

    def lower_nonempty(self, x: LaxExpr, axes: tuple[int, ...]) -> LaxExpr:
        if x.kind not in "fc":
            return x.xla.reductions.reduce(x, "bitwise_and" if x.kind == "b" else "mul", 1, axes)
        return x.xla.reductions.over_axes(x, axes, self._in_order)

    def _in_order(self, x: LaxExpr) -> LaxExpr:
        """The product over the middle axis, from left to right.

        In another order, a partial product could underflow where NumPy's does not.
        """
        _, length, inner = x.shape
        if x.dtype == np.float16 and inner == 1:
            return self._in_order(x.astype(np.float32)).astype(np.float16)
        if length < x.xla.reductions.SHORT:
            return functools.reduce(_multiply, x.xla.reductions.layers(x))
        return x.xla.reductions.running(x, _multiply).slice(1, length - 1, length)

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        """The product of all the other elements, with no division: one of them may be zero."""
        x, axes = inputs[0], node.list_attr("axes", int)
        order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
        moved, count = x.transpose(*order), math.prod(x.shape[axis] for axis in axes)
        rows = moved.reshape(count, y.size).pad([(1, 1), (0, 0)], 1)
        before = rows.op("CumProd", axis=0).part(0, 0, count)
        after = rows.op("Reverse", axes=(0,)).op("CumProd", axis=0).part(0, 0, count)
        others = (before * after.op("Reverse", axes=(0,))).reshape(*moved.shape)
        return [(others * dy).transpose(*np.argsort(order).tolist())]


@register
class Max(Reduction):
    """The largest element over `axes`, or NaN if there is one."""

    exact_kinds = EVERY_KIND
    ufunc: np.ufunc = np.maximum
    kinds = "biuf"
    primitive = "max"
    is_fusing_reduction = True

    def lower_nonempty(self, x: LaxExpr, axes: tuple[int, ...]) -> LaxExpr:
        return x.xla.reductions.extreme(x, self.primitive, axes)

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        # Which of two zeros NumPy keeps depends on its vector lanes. Here -0.0 always wins.
        if result.dtype.kind != "f" or inputs[0].step.node.op in ("Absolute", "Square"):
            return None
        is_zero = g.op("Equal", result, g.const(0, result.dtype))
        return g.op("LogicalAnd", is_zero, g.op("Signbit", result))

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        """The gradient goes to the winning elements, and ties share it equally."""
        axes = node.list_attr("axes", int)
        wins = inputs[0].equals(y.with_axes(axes)).astype(y.dtype)
        return [wins * (dy / wins.reduce("Sum", axes)).with_axes(axes)]


@register
class Min(Max):
    """The smallest element over `axes`, or NaN if there is one."""

    ufunc = np.minimum
    primitive = "min"


@register
class All(Max):
    """Whether every element over `axes` is true."""

    ufunc: np.ufunc = np.logical_and
    kinds = "b"
    primitive = "min"
    is_fusing_reduction = False


@register
class Any(All):
    """Whether some element over `axes` is true."""

    ufunc = np.logical_or
    primitive = "max"


@register
class AllFinite(Computation):
    """A bool scalar: whether no element is NaN or infinite."""

    exact_kinds = EVERY_KIND
    kinds = "fc"
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return TensorType(BOOL, ())

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return np.isfinite(inputs[0]).all()

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return _all_finite(LaxExpr(xla, inputs[0])).array


@register
class FiniteWhere(Computation):
    """A bool scalar: whether the first operand is finite wherever the second is true."""

    exact_kinds = EVERY_KIND
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        broadcast_shape(node, inputs)
        return TensorType(BOOL, ())

    def accepts(self, *inputs: TensorType) -> bool:
        x, mask = inputs
        return super().accepts(x) and x.dtype.kind in "fc" and mask.dtype == BOOL

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x, mask = inputs
        return (np.isfinite(x) | ~mask).all()

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, mask = (LaxExpr(xla, operand) for operand in inputs)
        if not mask.shape:
            return (_all_finite(x) | ~mask).array
        shape = broadcast_shape(node, inputs)
        return _all_finite(x.broadcast(shape), mask.broadcast(shape)).array


def _all_finite(x: LaxExpr, mask: LaxExpr | None = None) -> LaxExpr:
    if not x.shape:
        return x.is_finite()
    # By the bits and with no branch, which is the form that LLVM vectorises.
    sizes = [abs(part).bits for part in (x.parts if x.kind == "c" else [x])]
    size = sizes[0].apply("max", sizes[-1]) if x.kind == "c" else sizes[0]
    if mask is not None:
        size &= -mask.astype(size.dtype)
    infinity = np.array(np.inf, f"f{size.dtype.itemsize}").view(size.dtype)
    return x.xla.reductions.reduce(size, "max", 0, range(len(x.shape))) < int(infinity)


@register
class ArgMax(Computation):
    """The first position along `axis` of the largest element, or of a NaN."""

    exact_kinds = EVERY_KIND
    kinds = "biuf"
    primitive = "max"
    element_cost = 0.6
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        shape, axis = inputs[0].shape, checked_axis(node, inputs[0])
        if shape[axis] == 0:
            raise operand_error(node, inputs, "the axis is empty")
        return TensorType(INDEX, shape[:axis] + shape[axis + 1 :])

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x = inputs[0]
        return (x.argmax if self.primitive == "max" else x.argmin)(node.attr("axis", int))

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, axis = LaxExpr(xla, inputs[0]), node.attr("axis", int)
        best = x.xla.reductions.extreme(x, self.primitive, (axis,))
        best = best.reshape(*x.shape[:axis], 1, *x.shape[axis + 1 :]).broadcast(x.shape)
        length = x.shape[axis]
        dtype = np.int32 if length < 2**31 else np.int64
        positions = LaxExpr(xla, xla.lax.broadcasted_iota(dtype, x.shape, axis))
        found = where(x.equals(best) | x.is_nan(), positions, length)
        return x.xla.reductions.extreme(found, "min", (axis,)).astype(INDEX).array

    def slower_compiled(self, node: Node, *inputs: TensorType) -> bool:
        shape = inputs[0].shape
        has_long_rows = node.attr("axis", int) == len(shape) - 1 and shape[-1] > 64
        return has_long_rows and inputs[0].size > 100_000


@register
class ArgMin(ArgMax):
    """The first position along `axis` of the smallest element, or of a NaN."""

    primitive = "min"


def _multiply(x: LaxExpr, y: LaxExpr) -> LaxExpr:
    if x.kind == "c":
        return complex_product(x, y)
    return x & y if x.kind == "b" else x * y


@register
class CumSum(Computation):
    """The running sum along `axis`, in the operand's dtype and in NumPy's order."""

    exact_kinds = EVERY_KIND
    ufunc: np.ufunc = np.add
    combine = staticmethod(Add().formula)
    raises_fp_errors = True
    propagates_nan = (0,)
    element_cost = 1.0
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        checked_axis(node, inputs[0])
        return inputs[0]

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x = inputs[0] if self.is_exact(*inputs) else presented(node, inputs)[0]
        return self.ufunc.accumulate(x, node.attr("axis", int), inputs[0].dtype)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, axis = LaxExpr(xla, inputs[0]), node.attr("axis", int)
        if not x.size:
            return x.array
        runs = x.reshape(math.prod(x.shape[:axis]), x.shape[axis], math.prod(x.shape[axis + 1 :]))
        return x.xla.reductions.running(runs, self.combine).reshape(*x.shape).array

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        axis = node.attr("axis", int)
        return [dy.op("Reverse", axes=(axis,)).op("CumSum", axis=axis).op("Reverse", axes=(axis,))]


@register
class CumProd(CumSum):
    """The running product along `axis`. It has no gradient."""

    exact_kinds = "biuf"
    ufunc = np.multiply
    combine = staticmethod(_multiply)
    gradient = Computation.gradient


@register
class Fold(Computation):
    """The sum, or with `is_product` the product, of a rank-3 operand's middle axis, in order."""

    exact_kinds = EVERY_KIND
    element_cost = 0.3
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        dtype, (outer, _, inner) = inputs[0]
        return TensorType(dtype, (outer, 1, inner))

    def accepts(self, *inputs: TensorType) -> bool:
        return inputs[0].dtype.char in "fdFD"

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        ufunc = np.multiply if node.attr("is_product", bool) else np.add
        return ufunc(ufunc.accumulate(inputs[0], 1)[:, -1:], ufunc.identity)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        x, is_product = LaxExpr(xla, inputs[0]), node.attr("is_product", bool)
        combine = _multiply if is_product else LaxExpr.__add__
        return xla.reductions.fold(x, combine, x.like(int(is_product))).array


@register
class SumOfRows(Computation):
    """The sum of the rows `x[rows[:count]]` of a matrix, added one by one to zeros.

    Its time grows with the count alone. The count and the row numbers are clamped.
    """

    exact_kinds = EVERY_KIND
    raises_fp_errors = True
    element_cost = 0.1
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        return TensorType(inputs[0].dtype, inputs[0].shape[1:])

    def accepts(self, *inputs: TensorType) -> bool:
        return inputs[0].dtype.char in "fdFD"

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        x, rows, count = inputs
        terms = np.take(x, rows[: max(int(count), 0)], axis=0, mode="clip")
        return np.add.accumulate(np.vstack([np.zeros_like(x[:1]), terms]))[-1]

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        def loop(xla: Lowering, x: Array, rows: Array, count: Array) -> Array:
            def at(array: Array, i: Array) -> Array:
                return xla.lax.dynamic_index_in_dim(
                    array, i, 0, False, allow_negative_indices=False
                )

            def step(i: Array, so_far: Array) -> Array:
                return (LaxExpr(xla, so_far) + LaxExpr(xla, at(x, at(rows, i)))).array

            end = xla.lax.min(count, np.int64(len(rows)))
            return xla.lax.fori_loop(np.int64(0), end, step, xla.lax.full(x.shape[1:], 0, x.dtype))

        return xla.as_one_kernel(loop, *inputs) if xla.platform == "cpu" else loop(xla, *inputs)
