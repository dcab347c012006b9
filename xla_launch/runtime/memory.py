"""Host memory that XLA reads where it lies, and that is not mapped anew for each launch."""

from __future__ import annotations

import ctypes
import os
from contextlib import suppress

import numpy as np

from xla_launch.graph import TensorType

ALIGNMENT = 64
RECYCLED_BLOCK_BYTES = 128 << 20
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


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


def keep_freed_memory() -> None:
    """XLA allocates its buffers anew for each launch, and touching fresh pages can cost far more
    than the work. glibc raises these limits by itself too, but only to a quarter of ours.
    """
    if not any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        with suppress(AttributeError):  # Another C library.
            mallopt = ctypes.CDLL(None).mallopt
            mallopt(_M_MMAP_THRESHOLD, RECYCLED_BLOCK_BYTES)
            mallopt(_M_TRIM_THRESHOLD, 2 * RECYCLED_BLOCK_BYTES)
