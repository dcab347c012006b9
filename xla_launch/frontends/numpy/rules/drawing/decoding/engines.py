"""A bit generator in the graph: a window of its next words, and a position in that window."""

from __future__ import annotations

import random

import numpy as np
from numpy.random import MT19937, PCG64

from xla_launch.frontends.numpy.symbolic.emitter import INT, Emitter
from xla_launch.graph import TensorType
from xla_launch.ops.builder import Symbol
from xla_launch.ops.random.generators import MERSENNE_WORDS, PCG_STATES

UINT32, UINT64 = np.dtype(np.uint32), np.dtype(np.uint64)
# How many words any window has left, once it has been topped up.
LOOKAHEAD = 127


class Engine:
    """How one kind of bit generator lays out its window.

    The word at `position` lies at `first_word + position`. A position past `end` has run out of
    words. It then stays there, and spoils the state.
    """

    window: TensorType
    # The length of the core of an image.
    core_size: int
    first_word: int
    end: int
    # A window is refilled once the position is past this one.
    refill_after: int

    def refilled(self, g: Emitter, window: Symbol, position: Symbol) -> tuple[Symbol, Symbol]:
        """The window and the position for the same state, with more words ahead."""
        raise NotImplementedError

    def exported(self, g: Emitter, window: Symbol, position: Symbol) -> tuple[Symbol, Symbol]:
        """The core and the index of the state's image."""
        raise NotImplementedError

    def imported(
        self, g: Emitter, window: Symbol, image: Symbol, index: Symbol
    ) -> tuple[Symbol, Symbol]:
        """The window with the state of an image, and a position at which it is due for a refill."""
        raise NotImplementedError


class Mersenne(Engine):
    """MT19937. See the op `MersenneWindow`."""

    window = TensorType(UINT32, (4 * MERSENNE_WORDS,))
    first_word = end = 2 * MERSENNE_WORDS
    core_size = refill_after = MERSENNE_WORDS

    def refilled(self, g: Emitter, window: Symbol, position: Symbol) -> tuple[Symbol, Symbol]:
        later = g.slice(window, [MERSENNE_WORDS], [MERSENNE_WORDS])
        return g.op("MersenneWindow", later), g.op("Subtract", position, g.symbol(MERSENNE_WORDS))

    def exported(self, g: Emitter, window: Symbol, position: Symbol) -> tuple[Symbol, Symbol]:
        size = g.symbol(MERSENNE_WORDS)
        start = g.select(g.op("Less", size, position), size, g.symbol(0))
        return g.slice(window, [start], [MERSENNE_WORDS]), g.op("Subtract", position, start)

    def imported(
        self, g: Emitter, window: Symbol, image: Symbol, index: Symbol
    ) -> tuple[Symbol, Symbol]:
        window = g.update_slice(window, g.slice(image, [0], [MERSENNE_WORDS]), [MERSENNE_WORDS])
        return window, g.op("Add", index, g.symbol(MERSENNE_WORDS))


class Pcg(Engine):
    """PCG64, which steps before it gives a word. See the op `PcgWindow`."""

    window = TensorType(UINT64, (3 * PCG_STATES + 2,))
    core_size = 8
    first_word = 2 * PCG_STATES + 1
    end = PCG_STATES - 1
    refill_after = end - LOOKAHEAD

    def refilled(self, g: Emitter, window: Symbol, position: Symbol) -> tuple[Symbol, Symbol]:
        return g.op("PcgWindow", self._core(g, window, position)), g.const(0, INT)

    def exported(self, g: Emitter, window: Symbol, position: Symbol) -> tuple[Symbol, Symbol]:
        core = g.op("Bitcast", self._core(g, window, position), dtype=UINT32)
        return g.flatten(core), g.const(0, INT)

    def imported(
        self, g: Emitter, window: Symbol, image: Symbol, index: Symbol
    ) -> tuple[Symbol, Symbol]:
        core = g.op(
            "Bitcast", g.reshape(g.slice(image, [0], [self.core_size]), (4, 2)), dtype=UINT64
        )
        places = (0, 1, self.end), (1, 1, PCG_STATES + self.end), (2, 2, 3 * PCG_STATES)
        for start, size, place in places:
            window = g.update_slice(window, g.slice(core, [start], [size]), [place])
        return window, g.symbol(self.end)

    def _core(self, g: Emitter, window: Symbol, position: Symbol) -> Symbol:
        high = g.op("Add", position, g.symbol(PCG_STATES))
        parts = (position, 1), (high, 1), (g.symbol(3 * PCG_STATES), 2)
        return g.concatenate([g.slice(window, [start], [size]) for start, size in parts], 0)


# By the class that holds the bits.
ENGINES: dict[type, Engine] = {random.Random: Mersenne(), MT19937: Mersenne(), PCG64: Pcg()}
