"""The recurrences of two bit generators, each as an op that computes a window of its words."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from xla_launch.graph import Node, TensorType
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.operands import operand_error
from xla_launch.ops.registry import EVERY_KIND, Array, Host, Op, register

# The words in the state of MT19937, and the distance between the two that its recurrence joins.
MERSENNE_WORDS, _MERSENNE_LAG = 624, 397
PCG_MULTIPLIER = 0x2360ED051FC65DA44385DF649FCCF645
# The states in a window of PCG64.
PCG_STATES = 384

Barrier = Callable[[Array], Array]


class _Recurrence(Op):
    """An op on one vector of words, whose one formula serves NumPy and JAX."""

    exact_kinds = "u"
    calls_library = False
    is_fusion_boundary = True
    element_cost = 0.5
    operand: TensorType
    result_size: int

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        if inputs != (self.operand,):
            raise operand_error(node, inputs, f"it takes one {self.operand}")
        return TensorType(self.operand.dtype, (self.result_size,))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        return self.formula(np, lambda x: x, inputs[0])

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return self.formula(xla.jnp, xla.stored, inputs[0])

    def formula(self, xp: Any, stored: Barrier, x: Array) -> Array:
        """XLA vectorises no concatenation that computes, so its parts go through `stored`."""
        raise NotImplementedError


@register
class MersenneWindow(_Recurrence):
    """From a state of MT19937: that state, the next one, and then the output words of both."""

    operand = TensorType(np.dtype(np.uint32), (MERSENNE_WORDS,))
    result_size = 4 * MERSENNE_WORDS

    def formula(self, xp: Any, stored: Barrier, x: Array) -> Array:
        def twisted(word: Array, following: Array) -> Array:
            joined = word & np.uint32(1 << 31) | following & np.uint32((1 << 31) - 1)
            return joined >> 1 ^ (joined & 1) * np.uint32(0x9908B0DF)

        # A new word needs the one that came this far before it, so they are made in runs.
        run, terms = MERSENNE_WORDS - _MERSENNE_LAG, twisted(x[:-1], x[1:])
        first = stored(x[_MERSENNE_LAG:] ^ terms[:run])
        second = stored(first ^ terms[run : 2 * run])
        rest = _MERSENNE_LAG - run - 1
        third = stored(second[:rest] ^ terms[2 * run :])
        last = stored(second[rest : rest + 1] ^ twisted(x[-1:], first[:1]))
        y = states = stored(xp.concatenate([stored(x), first, second, third, last]))
        y = y ^ y >> 11
        y = y ^ y << 7 & np.uint32(0x9D2C5680)
        y = y ^ y << 15 & np.uint32(0xEFC60000)
        return xp.concatenate([states, stored(y ^ y >> 18)])


@register
class PcgWindow(_Recurrence):
    """From a state of PCG64 and its increment, each as a low and a high half: the states to come.

    The result has their low halves, their high halves, their output words, and the increment.
    """

    operand = TensorType(np.dtype(np.uint64), (4,))
    result_size = 3 * PCG_STATES + 2

    def formula(self, xp: Any, stored: Barrier, x: Array) -> Array:
        # After k steps the state has moved by its first step, times the sum of k powers.
        x = stored(x)
        state, increment = (x[0:1], x[1:2]), (x[2:3], x[3:4])
        low, high = map(stored, _multiply_add(_halves([PCG_MULTIPLIER - 1]), state, increment))
        low, high = map(stored, _multiply_add(_power_sums(), (low, high), state))
        mixed, turn = low ^ high, high >> 58
        words = mixed >> turn | mixed << (64 - turn & 63)
        return xp.concatenate([low, high, stored(words), stored(x[2:])])


def _halves(numbers: list[int]) -> tuple[Array, Array]:
    high, low = np.array([divmod(x, 1 << 64) for x in numbers], np.uint64).T
    return low.copy(), high.copy()


@cache
def _power_sums() -> tuple[Array, Array]:
    sums = [0]
    while len(sums) < PCG_STATES:
        sums.append((sums[-1] * PCG_MULTIPLIER + 1) % (1 << 128))
    return _halves(sums)


def _multiply_add(*operands: tuple[Array, Array]) -> tuple[Array, Array]:
    """`a * b + c` modulo 2**128, for numbers that are pairs of a low and a high half."""
    (a, a_high), (b, b_high), (c, c_high) = operands
    mask = np.uint64(0xFFFFFFFF)
    bottom = (a & mask) * (b & mask) + (c & mask)
    middle = (a >> 32) * (b & mask) + (bottom >> 32) + (c >> 32)
    crossed = (a & mask) * (b >> 32) + (middle & mask)
    carried = (a >> 32) * (b >> 32) + (middle >> 32) + (crossed >> 32)
    return crossed << 32 | bottom & mask, carried + a * b_high + a_high * b + c_high


@register
class Bitcast(Op):
    """The same bytes as `dtype`. A wider type takes up the last axis, and a narrower adds one."""

    exact_kinds = EVERY_KIND
    calls_library = False

    def infer(self, node: Node, *inputs: TensorType) -> TensorType:
        (source, shape), dtype = inputs[0], node.attr("dtype", np.dtype)
        if dtype.itemsize < source.itemsize:
            return TensorType(dtype, (*shape, source.itemsize // dtype.itemsize))
        if dtype.itemsize == source.itemsize:
            return TensorType(dtype, shape)
        if shape[-1:] != (dtype.itemsize // source.itemsize,):
            raise operand_error(node, inputs, f"its last axis does not make one {dtype}")
        return TensorType(dtype, shape[:-1])

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        dtype, shape = self.infer(node, TensorType.of(inputs[0]))
        return np.ascontiguousarray(inputs[0]).view(dtype).reshape(shape)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        return xla.lax.bitcast_convert_type(inputs[0], node.attr("dtype", np.dtype))
