"""The functions that call a function of the script's, which is traced in line."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from xla_launch.frontends.numpy.rules.definitions.intrinsics import (
    constant,
    construction,
    deferred,
    in_ufunc,
    is_function,
    require,
)
from xla_launch.frontends.numpy.rules.definitions.table import defines


def _places(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def _unravelled(position: int, shape: tuple[int, ...]) -> Any:
    places = constant(_places, shape)
    return tuple([position // place % size for place, size in zip(places, shape, strict=True)])


def _is_plain(vectorized: Any) -> bool:
    is_elementwise = vectorized.signature is None and not vectorized.excluded
    return is_elementwise and not vectorized.cache


def _broadcast_shape(*shapes: tuple[int, ...]) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


@defines(np, "vectorize")
def vectorized(pyfunc: Any, otypes: Any = None) -> Any:
    require(is_function(pyfunc))
    return deferred(np.vectorize, pyfunc, constant(_immutable, otypes))


def _immutable(otypes: Any) -> Any:
    return otypes if otypes is None or isinstance(otypes, str) else tuple(otypes)


def _only_dtype(otypes: Any) -> Any:
    (name,) = otypes
    return np.dtype(name)


def _column(x: Any, shape: tuple[int, ...]) -> Any:
    """A copy of an array's elements, one for each call. A number stays as it is."""
    return x if np.isscalar(x) else np.broadcast_to(x, shape).flatten()


def _item(column: Any, position: int) -> Any:
    return column if np.isscalar(column) else column[position].item()


@defines(np, "vectorize.__call__")
def call_vectorized(self: Any, *args: Any) -> Any:
    """NumPy learns the dtype from a call on NumPy scalars, and then passes Python's numbers."""
    made = construction(self)
    require(len(args) > 0 and (made is not None or constant(_is_plain, self)))
    function, otypes = made[1] if made else (self.pyfunc, self.otypes)
    arrays = [np.asarray(x) for x in args]
    require(min([np.isscalar(x) or isinstance(x, np.ndarray) for x in args]))
    shape = constant(_broadcast_shape, *[x.shape for x in arrays])
    size = constant(math.prod, shape)
    require(size > 0)
    if otypes is None:
        first = function(*[x[(0,) * x.ndim] for x in arrays])
        require(np.isscalar(first))
        results = np.empty(size, np.asarray(first).dtype)
    else:
        results = np.empty(size, constant(_only_dtype, otypes))
    columns = [_column(x, shape) for x in args]
    for position in range(size):
        result = in_ufunc(function, *[_item(column, position) for column in columns])
        require(np.isscalar(result))
        results[position] = result
    return results.reshape(shape).copy()


@defines(np, "apply_along_axis")
def apply_along_axis(func1d: Any, axis: int, arr: Any, *args: Any, **kwargs: Any) -> Any:
    lines = np.moveaxis(np.asarray(arr), axis, -1)
    outer = lines.shape[:-1]
    count = constant(math.prod, outer)
    require(lines.ndim > 1 and count > 0)
    first = np.asarray(func1d(lines[(0,) * len(outer)], *args, **kwargs))
    results = np.zeros(outer + first.shape, first.dtype)
    results[(0,) * len(outer)] = first
    for position in range(1, count):
        index = _unravelled(position, outer)
        results[index] = np.asarray(func1d(lines[index], *args, **kwargs))
    return results.transpose(constant(_with_inner_at, axis % lines.ndim, len(outer), results.ndim))


def _with_inner_at(position: int, outer: int, rank: int) -> tuple[int, ...]:
    """The order of axes that moves all but the first `outer` ones to this position."""
    return (*range(position), *range(outer, rank), *range(position, outer))


@defines(np, "apply_over_axes")
def apply_over_axes(func: Any, a: Any, axes: Any) -> Any:
    require(isinstance(a, np.ndarray))
    for (axis,) in constant(_listed, axes):
        positive = axis + a.ndim if axis < 0 else axis
        result = func(a, positive)
        require(a.ndim - 1 <= result.ndim <= a.ndim)
        a = result if result.ndim == a.ndim else np.expand_dims(result, positive)
    return a


def _listed(axes: Any) -> tuple[tuple[int], ...]:
    """Each axis in a tuple of its own, since a loop over plain numbers may not be unrolled."""
    return tuple((axis,) for axis in (axes if np.ndim(axes) else [axes]))


@defines(np, "fromfunction")
def fromfunction(
    function: Any, shape: Any, *, dtype: Any = float, like: Any = None, **kwargs: Any
) -> Any:
    require(like is None)
    return function(*np.indices(shape, dtype), **kwargs)


@defines(np, "piecewise")
def piecewise(x: Any, condlist: Any, funclist: Any, *args: Any, **kw: Any) -> Any:
    x = np.asarray(x)
    require(x.ndim > 0 and isinstance(condlist, (list, tuple)))
    for mask in condlist:
        require(isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == x.shape)
    masks = [mask.copy() for mask in condlist]
    if len(funclist) == len(masks) + 1:
        masks = [*masks, ~np.any(masks, axis=0)]
    require(len(funclist) == len(masks) > 0)
    y = np.zeros_like(x)
    for mask, piece in zip(masks, funclist, strict=True):
        if not is_function(piece):
            y[mask] = piece
        elif mask.any():
            y[mask] = piece(x[mask], *args, **kw)
    return y
