"""`np.r_`, `np.c_` and `np.mgrid`, and the conversions that may return their argument."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_launch.frontends.numpy.rules.definitions.intrinsics import (
    bounds_of,
    constant,
    is_slice,
    require,
)
from xla_launch.frontends.numpy.rules.definitions.table import defines


def _range_of(piece: slice) -> Any:
    """The start, the stop and the step of a slice that stands for a range."""
    start, stop, step = bounds_of(piece)
    return 0 if start is None else start, stop, 1 if step is None else step


def _point_count(step: complex) -> int:
    return int(abs(step))


def _expanded(item: Any) -> Any:
    if not is_slice(item):
        return item if np.isscalar(item) else np.asarray(item)
    start, stop, step = _range_of(item)
    if isinstance(step, complex):
        return np.linspace(start, stop, constant(_point_count, step))
    return np.arange(start, stop, step)


def _pieces(key: Any) -> Any:
    """The items as arrays of one dtype, which Python's numbers adapt to."""
    is_single = is_slice(key) or not isinstance(key, tuple)
    items = [_expanded(item) for item in ((key,) if is_single else key)]
    dtype = np.result_type(*items)
    return [np.asarray(item, dtype) for item in items]


@defines(np, "r_.__getitem__")
def rows(key: Any) -> Any:
    return np.concatenate([x if x.ndim else x[None] for x in _pieces(key)])


@defines(np, "c_.__getitem__")
def columns(key: Any) -> Any:
    return np.concatenate([x[(..., *[None] * (2 - x.ndim))] for x in _pieces(key)], axis=-1)


def _grid_line(piece: slice) -> Any:
    start, stop, step = _range_of(piece)
    require(isinstance(step, complex) and np.result_type(start, stop, 1.0) == np.dtype(float))
    count = constant(_point_count, step)
    require(count > 1)
    return np.arange(count).astype(float) * ((stop - start) / float(count - 1)) + start


@defines(np, "mgrid.__getitem__")
def mgrid(key: Any) -> Any:
    """The rule has the grids whose ends are known ahead."""
    if is_slice(key):
        return _grid_line(key)
    return np.array(np.meshgrid(*[_grid_line(piece) for piece in key], indexing="ij"))


@defines(np, "ogrid.__getitem__")
def ogrid(key: Any) -> Any:
    if is_slice(key):
        return _grid_line(key)
    return np.ix_(*[_grid_line(piece) for piece in key])


@defines(np, "asarray_chkfinite")
def asarray_chkfinite(a: Any, dtype: Any = None) -> Any:
    a = np.asarray(a, dtype)
    require(np.isfinite(a))
    return a


@defines(np, "real_if_close")
def real_if_close(a: Any, tol: float = 100) -> Any:
    """Complex numbers are covered where they are close to real, as whoever calls it expects."""
    a = np.asarray(a)
    if a.dtype.kind != "c":
        return a
    require(np.abs(a.imag) < (np.finfo(a.dtype).eps * tol if tol > 1 else tol))
    return a.real


@defines(np, "trim_zeros")
def trim_zeros(filt: Any, trim: str = "fb") -> Any:
    require(isinstance(filt, np.ndarray) and filt.ndim == 1 and trim in ("fb", "f", "b"))
    is_kept = filt != 0
    require(is_kept.any())
    start = 0 if trim == "b" else is_kept.argmax()
    return filt[start : len(filt) - (0 if trim == "f" else is_kept[::-1].argmax())]


@defines(np, "diag")
def diag(v: Any, k: int = 0) -> Any:
    """The rule has the matrix that is made from a vector."""
    require(np.ndim(v) == 2)
    return np.diagonal(v, k)
