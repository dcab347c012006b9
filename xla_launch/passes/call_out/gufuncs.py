"""Recipes for the generalised ufuncs behind `np.fft` and `np.linalg`, which ignore strides."""

from __future__ import annotations

import math

import numpy as np

from xla_launch.graph import TensorType
from xla_launch.native.callees import StridedLoop
from xla_launch.ops.array.fourier import Fft
from xla_launch.ops.array.linear_algebra import Factorisation
from xla_launch.ops.expressions import Expr
from xla_launch.passes.call_out.recipes import CallSite, recipe, require
from xla_launch.passes.call_out.views import Window, dense, in_place, native_call, result_window

FFT_MODULE, LINALG_MODULE = "numpy.fft._pocketfft_umath", "numpy.linalg._umath_linalg"
# For each element and each halving of the length.
FFT_SECONDS = 0.5e-9


def _fft(site: CallSite, is_widened: bool) -> Expr:
    (x,), result, attr = site.inputs, site.result, site.node.attr
    kind, n, axis = attr("kind", str), attr("n", int), attr("axis", int)
    real = np.dtype(np.float64) if is_widened else np.finfo(result.dtype).dtype
    x = x.astype(real if kind == "rfft" else np.result_type(real, 1j))
    made = TensorType(real if kind == "irfft" else np.result_type(real, 1j), result.shape)
    scale = x.g.constant(np.asarray(1 / real.type(n if kind.startswith("i") else 1)))
    name = f"rfft_n_{'odd' if n % 2 else 'even'}" if kind == "rfft" else kind
    others = [a for a in range(x.ndim) if a != axis]
    windows = [
        in_place(x).along(*others, axis),
        Window(scale, (0,) * len(others)),
        result_window(made).along(*others, axis),
    ]
    return native_call(
        StridedLoop(FFT_MODULE, name, x.dtype.char + real.char + made.dtype.char),
        windows,
        [x.shape[a] for a in others],
        made,
        core=(x.shape[axis], made.shape[axis]),
        seconds=FFT_SECONDS * made.size * math.log2(n + 1),
    ).astype(result.dtype)


@recipe(Fft)
def _fft_in_own_precision(site: CallSite) -> Expr:
    return _fft(site, is_widened=False)


@recipe(Fft)
def _fft_in_double_precision(site: CallSite) -> Expr:
    """Some versions of NumPy take this loop for a forward transform of float32."""
    return _fft(site, is_widened=True)


@recipe(Factorisation, needs_trial=False)
def _factorisation(site: CallSite) -> Expr:
    """Where `np.linalg` raises an error, the loop leaves NaN for the error predicate to find."""
    result, wide = site.result, np.result_type(site.result.dtype, np.float64)
    matrix, *right = (x.astype(wide) for x in site.inputs)
    made, batch = TensorType(wide, result.shape), matrix.shape[:-2]
    name, core = (
        {"Cholesky": "cholesky_lo"}.get(site.node.op, site.node.op.lower()),
        matrix.shape[-1:],
    )
    windows = [in_place(matrix), *map(dense, right), result_window(made)]
    if right and right[0].ndim == 1:
        name, windows[1] = "solve1", windows[1].along(*[None] * len(batch), 0)
    elif right:
        require(right[0].shape[:-2] == batch)
        core += right[0].shape[-1:]
    loop = StridedLoop(LINALG_MODULE, name, wide.char * len(windows))
    return native_call(loop, windows, batch, made, core=core).astype(result.dtype)
