"""Filling a table with a generator's next numbers, on two cores where it can jump ahead."""

from __future__ import annotations

import threading
from typing import Any

import numpy as np
from numpy.random import PCG64, PCG64DXSM, Generator

from xla_launch.frontends.numpy.rules.drawing.tables import Family
from xla_launch.runtime.process.background import BACKGROUND
from xla_launch.runtime.session import shared_thread_limit

MIN_SHARED_DRAWS = 1 << 16


def fill(generator: Any, family: Family, table: np.ndarray) -> None:
    """Fill the table with the very numbers that drawing them one by one would give."""
    draw = getattr(generator, family.method)
    if type(generator) is not Generator or family.arguments:
        table[...] = draw(*family.arguments, size=len(table))
        return
    can_jump = type(generator.bit_generator) in (PCG64, PCG64DXSM)
    if len(table) >= MIN_SHARED_DRAWS and can_jump and shared_thread_limit() > 1:
        draw(out=table[_fill_in_halves(generator, family.method, table) :])
    else:
        draw(out=table)


def _fill_in_halves(generator: Generator, method: str, table: np.ndarray) -> int:
    """Draw each half of the table on its own thread, and return how many numbers are in place.

    A number takes one word of the stream, or now and then a few. So a copy that jumps one word for
    each number of the first half starts a little early, and soon falls into step. The overlap is
    found by value, confirmed by comparing states, and dropped.
    """
    half, bits = len(table) // 2, generator.bit_generator
    other, probe = _jumped(bits, half), _jumped(bits, half)
    second = table[half:]
    done = threading.Event()

    def draw_second() -> None:
        getattr(other, method)(out=second)
        done.set()

    with BACKGROUND.lock:
        BACKGROUND.rng_prefetch.start()
    BACKGROUND.rng_prefetch.put(draw_second)
    getattr(generator, method)(out=table[:half])
    done.wait()
    matches = np.flatnonzero(second[: half // 8] == table[half - 1])
    repeated = int(matches[0]) + 1 if len(matches) else 0
    getattr(probe, method)(repeated)
    if probe.bit_generator.state["state"] != bits.state["state"]:
        return half
    second[: len(second) - repeated] = second[repeated:]
    # The rest of the state is half a word that is kept for small integers.
    bits.state = {**bits.state, "state": other.bit_generator.state["state"]}
    return len(table) - repeated


def _jumped(bits: Any, words: int) -> Generator:
    """Return a generator on a copy of the bit generator, advanced by this many words."""
    copy = type(bits)(0)
    copy.state = bits.state
    return Generator(copy.advance(words))
