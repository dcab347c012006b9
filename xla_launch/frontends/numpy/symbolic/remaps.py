"""Read-only views that no slicing gives: diagonals, broadcasts and sliding windows."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from xla_launch.frontends.numpy.symbolic.emitter import Emitter
from xla_launch.ops.builder import Symbol


class Remap(NamedTuple):
    """A view whose element at the index `k` is the base's element at `starts + k @ steps`.

    `of` takes this view of a real array.
    """

    shape: tuple[int, ...]
    starts: tuple[int, ...]
    steps: tuple[tuple[int, ...], ...]
    of: Callable[[np.ndarray], np.ndarray]

    def read(self, g: Emitter, base: Symbol) -> Symbol:
        """Emit a load of its elements, from those of the base."""
        places = np.cumprod([1, *base.shape[:0:-1]])[::-1][: len(base.shape)]
        first = int(np.dot(self.starts, places))
        strides = [int(np.dot(step, places)) for step in self.steps]
        moving = [a for a, size in enumerate(self.shape) if size > 1 and strides[a]]
        kept = [size if a in moving else 1 for a, size in enumerate(self.shape)]
        if not first and [(kept[a], strides[a]) for a in moving] == [
            (size, place) for size, place in zip(base.shape, places, strict=True) if size > 1
        ]:
            picked = base
        elif len(moving) == 1 and strides[moving[0]] > 0:
            picked = g.slice(g.flatten(base), [first], [kept[moving[0]]], [strides[moving[0]]])
        else:
            positions = g.reshape(g.symbol(first), [1] * len(kept))
            for axis in moving:
                along = g.positions(kept[axis], axis, len(kept))
                positions = g.op("Add", positions, g.op("Multiply", along, g.symbol(strides[axis])))
            picked = g.op("Gather", g.flatten(base), g.flatten(positions))
        return g.broadcast(g.reshape(picked, kept), self.shape)
