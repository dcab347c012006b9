"""Host memory that XLA reads where it lies."""

from __future__ import annotations

import numpy as np

from xla_launch.graph import TensorType

ALIGNMENT = 64


def aligned(array: np.ndarray) -> np.ndarray:
    """The array, or a copy. NumPy asks for huge pages, so its copy is cheaper than XLA's."""
    if array.flags.c_contiguous and not array.__array_interface__["data"][0] % ALIGNMENT:
        return array
    copy = _aligned_view(np.empty(array.nbytes + ALIGNMENT, np.uint8), TensorType.of(array))
    copy[...] = array
    return copy


def aligned_zeros(type_: TensorType) -> np.ndarray:
    return _aligned_view(np.zeros(type_.nbytes + ALIGNMENT, np.uint8), type_)


def _aligned_view(room: np.ndarray, type_: TensorType) -> np.ndarray:
    offset = -room.__array_interface__["data"][0] % ALIGNMENT
    return np.ndarray(type_.shape, type_.dtype, room, offset)
