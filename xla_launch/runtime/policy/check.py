"""`--check`: comparing what compiled code gave with what plain code gives."""

from __future__ import annotations

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from xla_launch.metrics.events import Reason
from xla_launch.runtime.devices import may_be_cpu
from xla_launch.runtime.policy.reporting import Reporter
from xla_launch.settings import Settings

# What a value is called in a message, its plain value, and its compiled value.
Comparison = tuple[str, Any, Any]


def check_results(
    reporter: Reporter,
    comparisons: Iterable[Comparison],
    baseline: str,
    device: str | None = None,
    *,
    may_round: bool = False,
) -> bool:
    """Whether all values agree. The first that does not is reported, also on stderr.

    The caller keeps the plain results either way. `baseline` says what made them, such as "Python".
    `device` is where the launch ran, if the settings did not choose that. `may_round` marks
    a launch that never has NumPy's bits.
    """
    to_the_bit = not may_round and promises_bits(reporter.settings, device)
    with np.errstate(all="ignore"):
        wrong = next((name for name, a, b in comparisons if not agree(a, b, to_the_bit)), None)
    if wrong is None:
        return True
    detail = f"{wrong} differs from {baseline}'s, which is kept"
    reporter.refuse(Reason.CHECK_FAILED, detail)
    place = f"{reporter.record.file}:{reporter.record.first_line}"
    print(f"xla-launch: check failed at {place}: {detail}", file=sys.stderr)
    return False


def promises_bits(settings: Settings, device: str | None = None) -> bool:
    """Whether compiled code must give the very bits of plain code, by default on the set device."""
    return settings.numerics == "exact" and may_be_cpu(device or settings.device)


def agree(plain: Any, compiled: Any, to_the_bit: bool = False) -> bool:
    """Whether two results are the same. Any NaN is the same as any other.

    Unless `to_the_bit`, floats need agree only in half their digits, measured against the largest
    element.
    """
    if plain is compiled or type(plain) is not type(compiled):
        return plain is compiled
    if isinstance(plain, dict):
        return agree(list(plain.items()), list(compiled.items()), to_the_bit)
    if isinstance(plain, list | tuple):
        pairs = zip(plain, compiled, strict=True)
        return len(plain) == len(compiled) and all(agree(a, b, to_the_bit) for a, b in pairs)
    if not isinstance(plain, np.ndarray | np.generic | float | complex):
        return bool(plain == compiled)
    a, b = np.asarray(plain), np.asarray(compiled)
    if (a.dtype, a.shape) != (b.dtype, b.shape):
        return False
    if a.dtype.names:
        return all(agree(a[name], b[name], to_the_bit) for name in a.dtype.names)
    if a.dtype.kind == "O":
        return agree(a.tolist(), b.tolist(), to_the_bit)
    # JAX's small types, such as bfloat16, have the kind of NumPy's floats or of its raw bytes.
    is_small = a.dtype.kind in "fV" and not issubclass(a.dtype.type, np.floating | np.void)
    if not (is_small or a.dtype.kind in "fc"):
        return np.array_equal(a, b, equal_nan=a.dtype.kind in "mM")
    if is_small:
        a, b = a.astype(np.float32), b.astype(np.float32)
    if to_the_bit:
        return _have_same_bits(a.real, b.real) and _have_same_bits(a.imag, b.imag)
    tolerance = np.sqrt(np.finfo(np.float16 if is_small else a.dtype).eps)
    scale = np.abs(a[np.isfinite(a)]).max(initial=0)
    floor = tolerance * max(scale, tolerance)
    return bool(np.allclose(b, a, rtol=tolerance, atol=floor, equal_nan=True))


def _have_same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """For real floats. Their bytes would not do, since a long double has padding."""
    is_same = (a == b) & (np.signbit(a) == np.signbit(b))
    return bool(np.all(is_same | (np.isnan(a) & np.isnan(b))))
