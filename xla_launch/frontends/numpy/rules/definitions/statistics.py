"""Covariances, order statistics and membership."""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_launch.frontends.numpy.rules.definitions.intrinsics import at_most, require
from xla_launch.frontends.numpy.rules.definitions.table import defines

# Up to this many numbers, comparing all pairs beats a call of the sort.
MAX_COUNTED = 256
# For more numbers than this, NumPy's partition beats a sort.
MAX_SORTED = 2048
# The most pairs that `isin` compares. For more, NumPy's sort or table is faster.
MAX_PAIRS = 1 << 15


def _variables(m: Any, rowvar: bool) -> Any:
    """A copy with a row for each variable."""
    m = np.asarray(m)
    require(m.dtype.kind != "c" and 1 <= m.ndim <= 2 and m.size > 0)
    rows = np.array(m, float)
    if m.ndim == 1:
        return rows[None]
    require(rowvar or len(m) > 1)
    return rows if rowvar else rows.T


@defines(np, "cov")
def cov(m: Any, y: Any = None, rowvar: bool = True, bias: bool = False, ddof: Any = None) -> Any:
    rows = _variables(m, rowvar)
    if y is not None:
        rows = np.concatenate((rows, _variables(y, rowvar)))
    require(ddof is None or isinstance(ddof, int))
    freedom = rows.shape[1] - ((1 if bias == 0 else 0) if ddof is None else ddof)
    require(freedom > 0)
    rows -= rows.mean(axis=1)[:, None]
    products = np.dot(rows, rows.T)
    products *= 1 / freedom
    return products.squeeze()


@defines(np, "corrcoef")
def corrcoef(x: Any, y: Any = None, rowvar: bool = True) -> Any:
    covariance = cov(x, y, rowvar)
    require(covariance.ndim == 2)
    spread = np.sqrt(covariance.ravel()[:: len(covariance) + 1])
    return np.clip(covariance / spread[:, None] / spread, -1, 1)


@defines(np, "average")
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """The rule has the cases in which nothing is kept or returned, and all lengths are fixed."""
    a = np.asarray(a)
    require(a.size > 0)
    if weights is None:
        require(not returned)
        return a.mean(axis, keepdims=keepdims)
    weights = np.asarray(weights)
    require(a.dtype.kind == "f" and weights.dtype == a.dtype and weights.ndim == a.ndim)
    for size, count in zip(a.shape, weights.shape, strict=True):
        require(size == count)
    total = weights.sum(axis, keepdims=keepdims)
    require(total != 0)
    mean = np.multiply(a, weights).sum(axis, keepdims=keepdims) / total
    return (mean, total) if returned else mean


def _lines(a: Any, axis: Any) -> Any:
    """The numbers, none of which is NaN, with the axis that is reduced moved to the front."""
    a = np.asarray(a)
    require(a.dtype.kind in ("i", "f") and a.dtype.itemsize >= 4 and a.ndim > 0)
    if axis is None:
        a = a if a.ndim == 1 else a.ravel()
    elif a.ndim > 1 or axis not in (0, -1):
        a = np.moveaxis(a, axis, 0)
    require(a.size > 0 and at_most(len(a)) <= MAX_SORTED)
    require(a == a)
    return a


def _ranked(a: Any, first: Any, second: Any) -> Any:
    """`np.sort(a, 0)[k]` for two `k`. In a short vector, counting the smaller numbers is faster."""
    if a.ndim > 1 or at_most(len(a)) > MAX_COUNTED:
        require(a.dtype.kind == "f")
        ordered = np.sort(a, 0)
        return ordered[first], ordered[second]
    smaller, least = (a[:, None] < a).sum(axis=0), a.min()
    return [
        np.where(smaller <= np.asarray(k)[..., None], a, least).max(axis=-1)
        for k in (first, second)
    ]


@defines(np, "median")
def median(a: Any, axis: Any = None) -> Any:
    """NumPy's sum makes a zero positive, so the order of `0.0` and `-0.0` does not matter."""
    a = _lines(a, axis)
    a = a if a.dtype.kind == "f" else a.astype(float)
    low, high = _ranked(a, (len(a) - 1) // 2, len(a) // 2)
    return low + 0.0 if len(a) % 2 else (low + high + 0.0) / 2


@defines(np, "quantile")
def quantile(a: Any, q: Any, axis: Any = None) -> Any:
    a, q = _lines(a, axis), np.asarray(q)
    require(q.dtype == float and a.dtype.itemsize == 8 and q.ndim <= 1)
    require((q >= 0) & (q <= 1))
    position = (len(a) - 1) * q
    before = np.floor(position).astype(int)
    low, high = _ranked(a, before, np.minimum(before + 1, len(a) - 1))
    require((high != 0) | ~((a == 0) & np.signbit(a)).any())  # Their order is open.
    share = np.asarray(position - before)[(..., *[None] * (a.ndim - 1))]
    gap = high - low
    result = np.where(share >= 0.5, high - gap * (1 - share), low + gap * share)
    return result if result.ndim else result[()]


@defines(np, "percentile")
def percentile(a: Any, q: Any, axis: Any = None) -> Any:
    return quantile(a, np.true_divide(q, 100), axis)


@defines(np, "isin")
def isin(element: Any, test_elements: Any, *, invert: bool = False) -> Any:
    element, wanted = np.asarray(element), np.asarray(test_elements)
    wanted = wanted if wanted.ndim == 1 else wanted.ravel()
    require(at_most(len(wanted)) <= 8 or at_most(element.size * len(wanted)) <= MAX_PAIRS)
    # NumPy's ways of searching differ in how they compare an integer with a float.
    require(
        (element.dtype.kind in ("i", "u")) == (wanted.dtype.kind in ("i", "u"))
        or wanted.dtype.kind == "i"
    )
    found = (element[..., None] == wanted).any(axis=-1)
    return np.array(~found if invert else found, order="C")
