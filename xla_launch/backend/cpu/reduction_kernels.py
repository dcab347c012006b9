"""The lowering of sums, extrema and running reductions.

On the CPU, a `reduce` along the last axes fuses with its operand and is vectorised. We split long
ones ourselves: XLA's own tree is slow, and its library drops NaN from a maximum.
"""

from __future__ import annotations

import functools
import itertools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from xla_launch.ops.lax_expressions import LaxExpr, make_complex, where
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import Array

# Fewer terms than this are written out, so that they fuse with their neighbours.
SHORT = 8
# The same along an axis that is not the last, where each term is a whole row.
SHORT_LEADING = 16
# A reduction of fewer elements gains more from fusing with its operand than from vector code.
MIN_VECTORISED_ELEMENTS = 256
# The longest run that one product with a vector adds up, which bounds the rounding error.
BLOCK = 256
# The same for a fused sum, by the size of an element.
FUSED_BLOCK = {4: 512, 8: 16384}

Combine = Callable[[LaxExpr, LaxExpr], LaxExpr]


def reduce(x: LaxExpr, primitive: str, identity: Any, axes: Sequence[int]) -> LaxExpr:
    """XLA's own reduction, by the `lax` function of this name."""
    combine = getattr(x.xla.lax, primitive)
    return LaxExpr(x.xla, x.xla.lax.reduce(x.array, x.like(identity).array, combine, axes))


def over_axes(x: LaxExpr, axes: Sequence[int], kernel: Callable[[LaxExpr], LaxExpr]) -> LaxExpr:
    """Reduce each run of adjacent `axes` in turn, as the middle one of three axes."""
    stop = len(x.shape)
    while stop > 0:
        start = stop
        while start - 1 in axes:
            start -= 1
        if start < stop:
            before, run, after = x.shape[:start], x.shape[start:stop], x.shape[stop:]
            x = kernel(x.reshape(*map(math.prod, (before, run, after)))).reshape(*before, *after)
        stop = start - 1
    return x


def layers(x: LaxExpr) -> list[LaxExpr]:
    """The slices of length one along the middle axis."""
    return [x.slice(1, i, i + 1) for i in range(x.shape[1])]


def total(x: LaxExpr, axes: Sequence[int]) -> LaxExpr:
    """The sum over `axes`, in any order."""
    if x.kind == "b":
        return reduce(x, "bitwise_or", False, axes)
    if x.kind in "iu" or not x.size:
        return reduce(x, "add", 0, axes)
    if x.kind == "c":
        return make_complex(*(total(part, axes) for part in x.parts))
    if x.dtype == np.float16:
        return total(x.astype(np.float32), axes).astype(np.float16)
    if _fuses(x, axes):
        return _fused_total(x, len(x.shape) - len(axes)) + 0
    return over_axes(x, axes, _float_total) + 0  # A sum is never negative zero.


def _fuses(x: LaxExpr, axes: Sequence[int]) -> bool:
    """Whether the axes are the last ones, and too long to be written out."""
    first = len(x.shape) - len(axes)
    return sorted(axes) == [*range(first, len(x.shape))] and math.prod(x.shape[first:]) >= SHORT


def _fused_total(x: LaxExpr, first: int) -> LaxExpr:
    """The sum over the axes from `first` on, in blocks that bound the rounding error.

    A reshape would hinder vectorising, so it is a last resort.
    """
    shape, limit = x.shape, FUSED_BLOCK[x.dtype.itemsize]
    inner = next((a for a in range(first, len(shape)) if math.prod(shape[a:]) <= limit), None)
    if inner == first or x.xla.platform != "cpu":
        return reduce(x, "add", 0, range(first, len(shape)))
    if inner is not None and math.prod(shape[inner:]) >= SHORT * SHORT:
        return _fused_total(reduce(x, "add", 0, range(inner, len(shape))), first)
    length = math.prod(shape[first:])
    x, whole = x.reshape(*shape[:first], length), length - length % limit
    sums = _fused_total(
        x.slice(first, 0, whole).reshape(*shape[:first], whole // limit, limit), first
    )
    return sums + _fused_total(x.slice(first, whole, length), first) if whole < length else sums


def _float_total(x: LaxExpr) -> LaxExpr:
    """The sum over the middle one of three axes."""
    _, length, inner = x.shape
    if length < SHORT or (inner > 1 and length <= SHORT_LEADING):
        return functools.reduce(operator.add, layers(x))
    if inner == 1:
        return _fused_total(x, 1).reshape(x.shape[0], 1, 1)
    return _column_total(x)


def _column_total(x: LaxExpr) -> LaxExpr:
    """The sum over the middle axis, as a tree of vector-matrix products."""
    outer, length, inner = x.shape
    if x.size < MIN_VECTORISED_ELEMENTS or x.xla.platform != "cpu":
        return reduce(x, "add", 0, (1,)).reshape(outer, 1, inner)
    if outer > 1:
        columns = x.transpose(1, 0, 2).reshape(1, length, outer * inner)
        return _column_total(columns).reshape(outer, 1, inner)
    block = length if length <= BLOCK else _block_length(length)
    count, rest = divmod(length, block)
    blocks = x.slice(1, 0, length - rest) if rest else x
    ones = LaxExpr(x.xla, np.ones(block, x.dtype))
    sums = ones.apply("dot", blocks.reshape(block, count * inner)).reshape(1, count, inner)
    if count > 1:
        sums = _column_total(sums)
    return sums + _column_total(x.slice(1, length - rest, length)) if rest else sums


def _block_length(length: int) -> int:
    """The length of the blocks of a long sum.

    It is a divisor if there is a good one, since a remainder costs a copy of the operand.
    """
    longest = min(BLOCK, length // 8)
    return next((n for n in range(longest, longest // 8, -1) if length % n == 0), longest)


def extreme(x: LaxExpr, primitive: str, axes: Sequence[int]) -> LaxExpr:
    """The `max` or `min`, which is NaN if any element is. Of two zeros, -0.0 wins."""
    if x.kind != "f":
        if _fuses(x, axes):
            return _fused_extreme(x, primitive, axes)
        return over_axes(x, axes, lambda run: _extreme(run, primitive))
    # Floats go by their bits, since LLVM vectorises only the integers' maximum. A maximum is the
    # minimum of the negatives, in which each zero keeps its own sign.
    limits, bits = np.iinfo(x.bits.dtype), x.bits
    if primitive == "max":
        bits = _negated(bits)
    # A NaN gets the sign that makes it win. A constant in its place would stop the vectoriser.
    bits |= x.is_nan().astype(bits.dtype) << (limits.bits - 1)
    least = _ordered(extreme(_ordered(bits), "min", axes))
    return (_negated(least) if primitive == "max" else least).view(x.dtype)


def _negated(bits: LaxExpr) -> LaxExpr:
    """A float's bits with the other sign, unless it is a zero."""
    limits = np.iinfo(bits.dtype)
    return bits ^ ((-(bits & limits.max)) & limits.min)


def _extreme(x: LaxExpr, primitive: str) -> LaxExpr:
    """The `max` or `min` over the middle one of three axes."""

    def pick(a: LaxExpr, b: LaxExpr) -> LaxExpr:
        return a.apply(primitive, b)

    _, length, inner = x.shape
    if length < SHORT:
        return functools.reduce(pick, layers(x))
    if x.size >= MIN_VECTORISED_ELEMENTS and x.xla.platform == "cpu" and inner > 1:
        # Elementwise code is vectorised. Slices may overlap, as a repeat changes nothing.
        width = (length + SHORT - 1) // SHORT
        starts = [min(i * width, length - width) for i in range(SHORT)]
        partial = functools.reduce(pick, [x.slice(1, i, i + width) for i in starts])
        return _extreme(partial.apply("optimization_barrier"), primitive)
    return _fused_extreme(x, primitive, (1,))


def _fused_extreme(x: LaxExpr, primitive: str, axes: Sequence[int]) -> LaxExpr:
    """The `max` or `min` of integers or bools, as one `reduce`."""
    is_max = primitive == "max"
    if x.kind == "b":
        return reduce(x, "bitwise_or" if is_max else "bitwise_and", not is_max, axes)
    limits = np.iinfo(x.dtype)
    return reduce(x, primitive, limits.min if is_max else limits.max, axes)


def _ordered(bits: LaxExpr) -> LaxExpr:
    """Map a float's bits to an integer of the same order, or back."""
    limits = np.iinfo(bits.dtype)
    return bits ^ ((bits >> (limits.bits - 1)) & limits.max)


def fold(x: LaxExpr, combine: Combine, first: LaxExpr) -> LaxExpr:
    """The middle axis combined strictly from left to right, starting from a scalar."""
    outer, length, inner = x.shape

    def loop(xla: Lowering, terms: Array) -> Array:
        def step(i: Array, so_far: Array) -> Array:
            term = xla.lax.dynamic_slice_in_dim(terms, i, 1, 1, allow_negative_indices=False)
            return combine(LaxExpr(xla, so_far), LaxExpr(xla, term)).array

        start = xla.lax.full((outer, 1, inner), first.array)
        return xla.lax.fori_loop(0, length, step, start)

    return LaxExpr(x.xla, x.xla.as_one_kernel(loop, x.array))


def running(x: LaxExpr, combine: Combine) -> LaxExpr:
    """Every partial result of combining the middle axis strictly from left to right."""
    xla, length = x.xla, x.shape[1]
    if length < SHORT:
        partial = itertools.accumulate(layers(x), combine)
        return LaxExpr(xla, xla.lax.concatenate([term.array for term in partial], 1))

    def loop(inside: Lowering, rows: Array) -> Array:
        def step(carry: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], Array]:
            started, so_far, term = (LaxExpr(inside, array) for array in (*carry, row))
            result = where(started, combine(so_far, term), term).array
            return (np.True_, result), result

        return xla.lax.scan(step, (np.False_, xla.lax.full(rows.shape[1:], 0, x.dtype)), rows)[1]

    rows = x.transpose(1, 0, 2).array
    rows = xla.as_one_kernel(loop, rows) if xla.platform == "cpu" else loop(xla, rows)
    return LaxExpr(xla, rows).transpose(1, 0, 2)
