"""Every public function of NumPy and `scipy.special` launches in a loop, or has a reason not to."""

import functools
import importlib
import itertools
import runpy
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.frontends.differential import PRELUDE, compiled

SUPPORTED = runpy.run_path(str(Path(__file__).parents[3] / "docs" / "supported.py"))
NOT_COMPILED = {name for names in SUPPORTED["NOT_COMPILED"].values() for name in names.split()}
CALLS_PER_LOOP = 45

SETUP = """
import numpy, scipy.special
data = np.random.default_rng(0).uniform(0.1, 0.9, (3, 4, 4))
"""
# Every argument depends on the iteration, so the call cannot be made ahead of the launch.
BODY = """\
x = data[i, 0] * 1.0
y = data[i, 1] + 1.0
M = data[i] + data[i].T + 4 * np.eye(4)
T = M[:2, :2, None] * x[:2]
k = np.arange(4) + i
m = x > 0.5
s = float(x[0])
n = min(i + 2, 2 + 2 * (s < 0))
"""
USUAL_ARGUMENTS = [
    "x", "y", "M", "T", "k", "x, y", "y, x", "M, x", "M, M", "k, k", "n, x", "n, y", "n, s", "n",
    "x, 2", "[x, y]", "x, y, x", "y, y, x", "n, n, x", "k, k + 2, x", "n, n, y", "n, n, s",
    "n, s, s", "n, n", "x, y, y, x", "n, n, s, x", "n, n, s, y", "n, y, y, x", "n, n, s, s, x",
    "n, n, s, s, y",
]  # fmt: skip
ARGUMENTS = {
    "apply_along_axis": "lambda row: row.max(), 1, M",
    "apply_over_axes": "np.sum, M, [0]",
    "array_split": "x, 3",
    "astype": "x, np.float32",
    "bincount": "k % 3",
    "block": "[[M, M], [M, M]]",
    "broadcast_shapes": "x.shape, (n, 1)",
    "broadcast_to": "x, (2, 4)",
    "can_cast": "x.dtype, np.float32",
    "choose": "m * 1, [x, y]",
    "compress": "m, x",
    "copyto": "x * 1, y",
    "cross": "x[:3], y[:3]",
    "delete": "x, n",
    "digitize": "x, np.sort(y) - 1",
    "dsplit": "T, 2",
    "einsum": "'ij,j', M, x",
    "ellip_harm": "s, 2 + s, 2, 3, y",
    "empty": "(0, 2)",
    "empty_like": "x[:0]",
    "expand_dims": "x, 0",
    "fill_diagonal": "M * 1, s",
    "fromfunction": "lambda a, b: a * s + b, (2, 3)",
    "full": "3, s",
    "geomspace": "s, 2, 5",
    "hsplit": "M, 2",
    "imag": "x * 1j",
    "indices": "(2, 3)",
    "insert": "x, n, s",
    "interp": "x, np.sort(y) - 1, x",
    "ix_": "k, k",
    "lexsort": "(x, m)",
    "linspace": "s, 2, 5",
    "logspace": "s, 2, 5",
    "mathieu_even_coef": "n, 5.0",
    "mathieu_odd_coef": "n, 5.0",
    "matrix_power": "M, n",
    "matvec": "M, x",
    "moveaxis": "T, 0, 2",
    "ones": "n",
    "packbits": "m",
    "piecewise": "x, [m], [s, 2.0]",
    "place": "x * 1, m, y",
    "polydiv": "x, y[:2]",
    "polyfit": "x, y, 1",
    "put": "x * 1, [n], s",
    "put_along_axis": "x * 1, k % 4, y, 0",
    "putmask": "x * 1, m, y",
    "ravel_multi_index": "(k, k), (9, 9)",
    "repeat": "x, n",
    "reshape": "x, (2, 2)",
    "resize": "x, 7",
    "rollaxis": "T, 2",
    "searchsorted": "np.sort(x), y - 1",
    "select": "[m], [x]",
    "split": "x, 2",
    "swapaxes": "M, 0, 1",
    "take": "x, k % 4",
    "take_along_axis": "x, k % 4, 0",
    "tensorinv": "M, 1",
    "tile": "x, n",
    "trim_zeros": "x * m",
    "unpackbits": "k.astype(np.uint8)",
    "unravel_index": "k, (3, 3)",
    "unstack": "M",
    "vecmat": "x, M",
    "vsplit": "M, 2",
    "where": "m, x, y",
    "zeros": "n",
}


def public_functions():
    """The path of each function, under the first of its names."""
    found = {}
    for module in map(importlib.import_module, SUPPORTED["SWEPT_MODULES"]):
        for name in sorted(module.__all__):
            function = vars(module).get(name)
            is_function = callable(function) and not isinstance(function, type)
            if is_function and name not in NOT_COMPILED and not name.startswith("_"):
                found.setdefault(id(function), f"{module.__name__}.{name}")
    return list(found.values())


def call_of(path):
    """A call that gives finite numbers without a warning, or None for a deprecated function."""
    name = path.rpartition(".")[2]
    function = eval(path, iterations()[0])
    candidates = [ARGUMENTS[name]] if name in ARGUMENTS else USUAL_ARGUMENTS
    if isinstance(function, np.ufunc) and name not in ARGUMENTS:
        fitting = itertools.product(["x", "y", "k", "n", "-x"], repeat=function.nin)
        candidates = [", ".join(each) for each in fitting]
    for arguments in candidates:
        try:
            with warnings.catch_warnings(action="error"):
                results = [eval(f"{path}({arguments})", each) for each in iterations()]
        except DeprecationWarning as warning:
            if name in str(warning):
                return None
        except Exception:
            pass
        else:
            if all(map(is_finite, results)):
                return f"{path}({arguments})"
    raise AssertionError(f"give ARGUMENTS for {path}")


@functools.cache
def iterations():
    """The variables of each iteration."""
    namespaces = [{"i": i} for i in range(3)]
    for variables in namespaces:
        exec(PRELUDE + SETUP + BODY, variables)
    return namespaces


def is_finite(result):
    if isinstance(result, tuple | list):
        return all(map(is_finite, result))
    return not isinstance(result, np.ndarray | float) or np.isfinite(result).all()


def batches():
    paths = iter(public_functions())
    while batch := list(itertools.islice(paths, CALLS_PER_LOOP)):
        yield pytest.param(batch, id=f"{batch[0]}-{batch[-1]}")


@pytest.mark.slow
@pytest.mark.parametrize("paths", list(batches()))
def test_each_launches_with_the_same_bits(paths):
    calls = [f"result_{k} = {call}" for k, call in enumerate(filter(None, map(call_of, paths)))]
    loop = "".join(f"    {line}\n" for line in [*BODY.splitlines(), *calls])
    report = compiled(f"{SETUP}for i in range(3):\n{loop}")
    assert {kind for kind, _ in report.regions} == {"loop"}
