"""The ziggurat method, by which `Generator` draws normal and exponential numbers.

A word picks one of 256 layers, and a point along it. Nearly every point lies inside the curve for
certain. The others are tested against it, or in the base layer are drawn anew from the tail. The
layers' widths are measured on the installed NumPy.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.random import PCG64, Generator

from xla_launch.frontends.numpy.rules.drawing.decoding.reader import Reader
from xla_launch.frontends.numpy.symbolic.emitter import INT
from xla_launch.ops.builder import Symbol
from xla_launch.ops.random.generators import PCG_MULTIPLIER
from xla_launch.ops.random.logarithm import libraries_build

LAYERS = 256
# How far off our limits of the layers, and our heights of the curve, may be.
_POINT_MARGIN, _HEIGHT_MARGIN = 64, 1e-13
_INVERSE_MULTIPLIER = pow(PCG_MULTIPLIER, -1, 1 << 128)


class Ziggurat(NamedTuple):
    """One distribution: which bits of a word give the layer and the point, and its curve."""

    method: str
    layer_shift: int
    point_shift: int
    point_bits: int
    is_normal: bool

    def word(self, layer: int, point: int) -> int:
        return layer << self.layer_shift | point << self.point_shift


NORMAL = Ziggurat("standard_normal", 0, 9, 52, True)
EXPONENTIAL = Ziggurat("standard_exponential", 3, 11, 53, False)
_NORMAL_TAIL_INVERSE = 0.27366123732975827


def about_to_give(word: int, generator: Generator | None = None, increment: int = 1) -> Generator:
    """A generator whose next word is this one. A state without a high half is its own output."""
    generator = generator or Generator(PCG64(0))
    state = {"state": (word - increment) * _INVERSE_MULTIPLIER % (1 << 128), "inc": increment}
    fields = {"bit_generator": "PCG64", "state": state, "has_uint32": 0, "uinteger": 0}
    generator.bit_generator.state = fields
    return generator


@cache
def tables(ziggurat: Ziggurat) -> np.ndarray | None:
    """Each layer's scale, first point that needs a test, and height. None if NumPy differs."""
    generator, points = Generator(PCG64(0)), 2.0**ziggurat.point_bits

    def draw(layer: int, point: int) -> tuple[float, bool]:
        """What NumPy makes of a word, and whether it needs no other."""
        word = ziggurat.word(layer, point)
        number = getattr(about_to_give(word, generator), ziggurat.method)()
        return number, generator.bit_generator.state["state"]["state"] == word

    scales = np.array([draw(layer, 1)[0] for layer in range(LAYERS)])
    if not (scales[1] > 0 and (np.diff([*scales[1:], scales[0]]) > 0).all()):
        return None
    edges = scales * points
    limits = np.floor(np.array([edges[-1], 0, *edges[1:-1]]) / edges * points)
    for layer, limit in enumerate(map(int, limits)):
        is_quick = not limit or draw(layer, limit - _POINT_MARGIN - 1)[1]
        if not is_quick or draw(layer, limit + _POINT_MARGIN)[1]:
            return None
    heights = [1, *np.exp(-0.5 * edges[1:] ** 2 if ziggurat.is_normal else -edges[1:])]
    return np.array([scales, limits - _POINT_MARGIN, heights])


def rare_starts(ziggurat: Ziggurat) -> list[Any]:
    """Generators whose next draw takes one of the slow paths."""
    found, top = tables(ziggurat), (1 << ziggurat.point_bits) - 1
    assert found is not None
    cases = [(0, top), (0, top - 256), (0, top - 512), (1, top // 2), (255, top - 9)]
    cases += [(layer, (int(found[1, layer]) + top) // 2) for layer in (2, 77, 201)]
    return [
        about_to_give(ziggurat.word(*case), None, 0x9E3779B97F4A7C15 << 64 | 2 * k + 1)
        for k, case in enumerate(cases)
    ]


def decoder(ziggurat: Ziggurat) -> Callable[[Reader], Symbol]:
    return lambda r: _draw(ziggurat, r)


def _log_of_complement(r: Reader, u: Symbol) -> Symbol:
    """`log1p(-u)`, or NaN where that is in doubt."""
    if not r.is_exact:
        return r.op("Log1p", r.op("Negative", u))
    if (is_fused := libraries_build()) is None:
        return r.op("Log1p", r.op("Negative", u), function="c.log1p")
    return r.op("LogOfComplement", u, is_fused=is_fused)


def _draw(ziggurat: Ziggurat, r: Reader) -> Symbol:
    g, op, found = r.g, r.op, tables(ziggurat)
    assert found is not None
    scales, limits, heights = map(g.const, found)
    tail_start = float(found[0, -1]) * 2.0**ziggurat.point_bits

    def parsed(word: Symbol) -> tuple[Symbol, Symbol]:
        layer = g.cast(r.bits(word, ziggurat.layer_shift, 8), INT)
        return layer, r.as_float(r.bits(word, ziggurat.point_shift, ziggurat.point_bits))

    def signed(x: Symbol, word: Symbol, bit: int) -> Symbol:
        is_negative = ziggurat.is_normal and op("Equal", r.bits(word, bit, 1), 1)
        return g.select(is_negative, op("Negative", x), x)

    def attempt() -> tuple[Symbol, Symbol, Symbol]:
        """Whether the next word needs a test, that word, and its number."""
        word = r.next64()
        layer, point = parsed(word)
        x = signed(op("Multiply", point, r.item(scales, layer)), word, 8)
        return op("LessEqual", r.item(limits, layer), point), word, x

    def from_tail(word: Symbol, u: Symbol) -> tuple[Symbol, Symbol, Symbol]:
        """Whether the number is rejected, the number, and whether that is in doubt."""
        log = _log_of_complement(r, u)
        doubt = op("Isnan", log)
        if not ziggurat.is_normal:
            return g.symbol(False), op("Subtract", tail_start, log), doubt
        x = op("Multiply", log, -_NORMAL_TAIL_INVERSE)
        y = op("Intrinsic", op("Subtract", 1.0, r.next_double()), function="log")
        excess = op("Subtract", op("Multiply", x, x), op("Multiply", y, -2.0))
        doubt = g.symbol(g.either(doubt, op("Less", op("Fabs", excess), 100 * _HEIGHT_MARGIN)))
        return op("Less", 0.0, excess), signed(op("Add", tail_start, x), word, 17), doubt

    def test(word: Symbol, x: Symbol, doubt: Symbol) -> list[Symbol]:
        (layer, point), u = parsed(word), r.next_double()
        is_tail, after_one = op("Equal", layer, 0), r.state
        tail_again, tail_x, tail_doubt = from_tail(word, u)
        r.keep_if(is_tail, after_one)
        low, high = r.item(heights, layer), r.item(heights, op("Subtract", layer, 1))
        power = (
            op("Multiply", op("Multiply", x, -0.5), x) if ziggurat.is_normal else op("Negative", x)
        )
        height = op("Add", op("Multiply", op("Subtract", high, low), u), low)
        excess = op("Subtract", height, op("Intrinsic", power, function="exp"))
        is_near = op("Less", op("Fabs", excess), _HEIGHT_MARGIN)
        is_at_limit = op("LessEqual", point, op("Add", r.item(limits, layer), 2 * _POINT_MARGIN))
        doubts = g.any_of([doubt, is_at_limit, g.select(is_tail, tail_doubt, is_near)])
        kept = g.both(is_tail, tail_again), word, g.select(is_tail, tail_x, x)
        starts_over, before = g.both(g.negate(is_tail), op("Less", 0.0, excess)), r.state
        pairs = zip(attempt(), map(g.symbol, kept), strict=True)
        r.keep_if(starts_over, before)
        return [*(g.select(starts_over, new, old) for new, old in pairs), g.symbol(doubts)]

    needs_test, word, x = attempt()
    _, x, doubt = r.repeat(needs_test, [word, x, g.symbol(False)], test)
    r.doubt = g.either(r.doubt, doubt)
    return x
