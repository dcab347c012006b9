"""Recipes for sums and products in NumPy's order.

NumPy goes through an array in memory order. It adds each run that its inner loop gets pairwise,
and adds the runs' sums to the result one by one. If the innermost axis is not reduced, every term
is such a run. Products always go one by one.
"""

from __future__ import annotations

import functools
import itertools
import math

import numpy as np

from xla_launch.graph import TensorType
from xla_launch.native.callees import StridedLoop
from xla_launch.ops.array.reductions import Prod, Sum
from xla_launch.ops.array.scatter import Compress
from xla_launch.ops.expressions import Expr
from xla_launch.passes.call_out.recipes import Argument, CallSite, recipe, require
from xla_launch.passes.call_out.views import dense, in_place, native_call, result_window

# NumPy's inner loop keeps this many real accumulators, for up to this many real numbers. It splits
# a longer run in two.
ACCUMULATORS, BLOCK = 8, 128
# Up to this many terms that are added one by one are written out, so that they fuse.
MAX_UNROLLED_TERMS = 16
# XLA does not vectorise a written-out block, so from this many terms on a call is faster.
MAX_FUSED_TERMS = 1024
# NumPy's runs may change their length this often.
MAX_RUN_GROUPS = 8
SECONDS_PER_TERM = 0.15e-9


@recipe(Sum, Prod)
def _in_memory_order(site: CallSite) -> Expr:
    (argument,), axes, is_product = (
        site.arguments,
        site.node.list_attr("axes", int),
        site.node.op == "Prod",
    )
    x, layout, lengths = argument
    require(x.dtype.char in ("fd" if is_product else "fdFD"))
    order = [axis for axis in layout.order if x.shape[axis] > 1 or axis in lengths]
    # At a length of one, any other ragged axis would drop out and change the order.
    require(set(lengths) <= set(order[:1]))
    length = next(iter(lengths.values()), None)
    x = x.transpose(*order, *(a for a in range(x.ndim) if a not in order))
    x = x.reshape(*x.shape[: len(order)])

    run = [] if is_product else [*itertools.takewhile(axes.__contains__, reversed(order))]
    outer = order[: len(order) - len(run)]
    reduced = [i for i, axis in enumerate(outer) if axis in axes]
    if run:
        x = x.reshape(*x.shape[: len(outer)], math.prod(x.shape[len(outer) :]))
        runs = _run_lengths(argument, axes, x.shape[-1])
        if length and not outer:
            require(len(runs) == 1)
            x, length = _pairwise_call(x, length * (x.size // argument.x.shape[order[0]])), None
        else:
            x = _sums_of_runs(x, runs)
        reduced.append(len(outer))
    if length:
        positions = x.g.outputs("Iota", [], {"size": x.shape[0]})[0].with_axes(range(1, x.ndim))
        x = (positions < length).select(x, int(is_product and 0 in reduced))

    kept = [axis for axis in outer if axis not in axes]
    x = _one_by_one(x, reduced, is_product).reshape(*(argument.x.shape[axis] for axis in kept))
    return x.transpose(*np.argsort(kept).tolist()).reshape(*site.result.shape)


def _run_lengths(argument: Argument, axes: tuple[int, ...], total: int) -> list[int]:
    """How NumPy's iterator cuts the innermost reduced axes into runs. Its versions differ."""
    x, layout, _ = argument
    spans = [(size - 1) * stride for size, stride in zip(x.shape, layout.strides, strict=True)]
    room = np.zeros(sum(map(abs, spans)) + layout.dtype.itemsize, np.uint8)
    array = np.ndarray(x.shape, layout.dtype, room, -sum(min(s, 0) for s in spans), layout.strides)
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    iterator = np.nditer(
        [None, array],
        ["buffered", "external_loop", "grow_inner", "reduce_ok", "delay_bufalloc"],
        [["readwrite", "allocate"], ["readonly"]],
        [x.dtype, x.dtype],
        casting="unsafe",
        op_axes=[[kept.index(a) if a in kept else -1 for a in range(x.ndim)], [*range(x.ndim)]],
    )
    runs = list[int]()
    with iterator:
        iterator.reset()
        for _, terms in iterator:
            runs.append(len(terms))
            if (total := total - len(terms)) <= 0:
                break
    require(total == 0)
    return runs


def _sums_of_runs(x: Expr, runs: list[int]) -> Expr:
    """The last axis, with each run replaced by its pairwise sum."""
    groups = [(length, len([*equal])) for length, equal in itertools.groupby(runs)]
    require(len(groups) <= MAX_RUN_GROUPS)
    last, start, sums = x.ndim - 1, 0, []
    for length, count in groups:
        rows = x.part(last, start, start + length * count).reshape(*x.shape[:-1], count, length)
        numbers = length * (2 if x.dtype.kind == "c" else 1)
        is_short = numbers <= BLOCK and (numbers < 2 * ACCUMULATORS or rows.size <= MAX_FUSED_TERMS)
        total = _pairwise_block(rows) if is_short else _pairwise_call(rows)
        sums.append(total.reshape(*rows.shape[:-1]))
        start += length * count
    return sums[0].joined(sums[1:], last)


def _pairwise_block(x: Expr) -> Expr:
    """The sum of a short last axis, as plain additions that fuse with the operand."""
    last, length = x.ndim - 1, x.shape[-1]
    width = ACCUMULATORS // (2 if x.dtype.kind == "c" else 1)
    whole = length - length % width
    terms = [x.part(last, i, i + 1) for i in range(whole, length)]
    if whole:
        lanes = functools.reduce(
            Expr.__add__, (x.part(last, i, i + width) for i in range(0, whole, width))
        )
        sums = [lanes.part(last, i, i + 1) for i in range(width)]
        while len(sums) > 1:
            sums = [*map(Expr.__add__, sums[::2], sums[1::2])]
        terms = sums + terms
    return functools.reduce(Expr.__add__, terms)


def _pairwise_call(x: Expr, length: Expr | None = None) -> Expr:
    """The sum of the last axis, by a call. That of a vector may stop at `length`."""
    result, last = TensorType(x.dtype, (*x.shape[:-1], 1)), x.ndim - 1
    terms, total = (
        in_place(x, is_ragged=length is not None),
        result_window(result).along(*range(last)),
    )
    call = functools.partial(
        native_call,
        result=result,
        lengths={last: length} if length else {},
        seconds=SECONDS_PER_TERM * x.size if result.size > 1 else 0.0,
    )
    if x.dtype.kind == "f" and terms.strides[-1] == x.dtype.itemsize:
        loop = StridedLoop("c", "sum", x.dtype.char * 2)
        return call(loop, [terms, total], x.shape[:-1], core=x.shape[-1:])
    total = total.along(*range(last), None)  # With no stride, the loop of `np.add` reduces.
    loop = StridedLoop("numpy", "add", x.dtype.char * 3)
    return call(loop, [total, terms, total], x.shape, clears_result=True)


def _one_by_one(x: Expr, axes: list[int], is_product: bool) -> Expr:
    """The terms along these axes, combined in row-major order. The result's shape is left open."""
    first = min(axes, default=0)
    before, after = [*range(first)], [a for a in range(first, x.ndim) if a not in axes]
    sizes = (math.prod(x.shape[axis] for axis in group) for group in (before, axes, after))
    x = x.transpose(*before, *axes, *after).reshape(*sizes)
    if x.shape[1] > MAX_UNROLLED_TERMS:
        return x.op("Fold", is_product=is_product)
    terms = [x.part(1, i, i + 1) for i in range(x.shape[1])]
    if is_product:
        return functools.reduce(Expr.__mul__, terms)
    return functools.reduce(Expr.__add__, terms) + 0  # NumPy starts from 0.0, which a -0.0 shows.


@recipe(Compress, needs_trial=False)
def _compress(site: CallSite) -> Expr:
    x, mask = site.inputs
    loop = StridedLoop("c", "compress", f"{x.dtype.char}?{x.dtype.char}")
    require(x.size > 1)
    return native_call(
        loop, [dense(x), dense(mask), result_window(site.result)], x.shape, site.result
    )
