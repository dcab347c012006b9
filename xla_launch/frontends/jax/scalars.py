"""A launch's Python scalars, as one vector for each type."""

from __future__ import annotations

import marshal
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

# Sending a vector ahead costs as much as sending it with this many launches.
REPEATS_BEFORE_KEEPING = 4


class Scalars:
    """Values that stay the same, as most do, stay on the device."""

    def __init__(self, groups: Mapping[type, list[int]], dtypes: Mapping[type, Any]) -> None:
        self._groups = [(dtypes[kind], positions) for kind, positions in groups.items()]
        # The last values, how often they have come in a row, and their vectors.
        self._last: tuple[bytes, int, list[Any]] = b"", 0, []

    def vectors(self, values: list[Any]) -> list[Any]:
        # Unlike `==`, this tells the two zeros apart. Version 2 ignores identity.
        bits, (last, repeats, vectors) = marshal.dumps(values, 2), self._last
        if bits != last:
            with np.errstate(over="ignore"):
                repeats, vectors = (
                    0,
                    [
                        np.array([values[i] for i in positions], dtype)
                        for dtype, positions in self._groups
                    ],
                )
        elif repeats == REPEATS_BEFORE_KEEPING:
            vectors = jax.device_put(vectors)
        self._last = bits, repeats + 1, vectors
        return vectors
