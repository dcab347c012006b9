"""Seeded samples: real arguments of the types, shapes and layouts of a traced call's."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Hashable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from xla_launch.frontends.numpy.rules.calling.opaque import _obstacle, members_of
from xla_launch.frontends.numpy.rules.definitions.constructed import Constructed
from xla_launch.frontends.numpy.rules.definitions.table import UNCOVERED
from xla_launch.frontends.numpy.rules.numeric.operands import MAX_LIST_ITEMS, data_of, is_host
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.frames import Closure
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_call
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, HostValue, Value
from xla_launch.ops.calls.layouts import Layout, canonical_strides, with_layout
from xla_launch.runtime.process.warning_filters import no_warnings_on_this_thread

MAX_ATTEMPTS = 32
# The attribute in which the sample of a deferred object keeps how it was made.
CONSTRUCTION = "_xla_launch_construction"
# The length of an axis that varies. A longer array repeats its numbers after `PERIOD`.
RAGGED_LENGTH = 11
PERIOD = 4099
_GOLDEN = (math.sqrt(5) - 1) / 2
# From numbers between 0 and 1: probabilities, either sign, above one, ties, and sorted.
_SPREADS: tuple[Callable[[np.ndarray], np.ndarray], ...] = (
    lambda u: 0.02 + 0.96 * u,
    lambda u: 7.3 * (u - 0.4),
    lambda u: 1 + 8.1 * u,
    lambda u: np.floor(5 * u),
    lambda u: np.sort(1.1 * u),
)


class Draw:
    """The source of one sample's numbers. The first sample keeps the script's own, where known."""

    def __init__(self, seed: int) -> None:
        self.seed, self._count = seed, 0
        self.elements = 0

    def _next(self) -> int:
        self._count += 1
        return hash((self.seed, self._count)) >> 8 & 0xFFFFF

    def keeps_own(self) -> bool:
        return self._next() % 3 == 0 or self.seed == 0

    def numbers(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> np.ndarray:
        size, choice = math.prod(shape), self._next()
        k = np.arange(min(size, PERIOD)) + (1 + choice * _GOLDEN % 1)
        u = (k * k * 977 * _GOLDEN + np.sqrt(k)) % 1
        if dtype.kind in "biu":
            x = np.floor(u * (2 if dtype.kind == "b" else (2, 4, 9)[choice % 3]))
        else:
            # Every other sample has positive numbers only, which most functions take.
            x = _SPREADS[(0, 4, 2)[choice % 3] if self.seed % 2 == 0 else choice % len(_SPREADS)](u)
            x = x + 1j * u[::-1] * (choice % 7 > 1) if dtype.kind == "c" else x
        x = np.resize(x.astype(dtype), shape) if size > PERIOD else x.astype(dtype).reshape(shape)
        if dtype.kind == "f" and len(shape) == 2 and shape[0] == shape[1] and self.seed % 2 == 0:
            x[np.diag_indices(len(x))] += len(x) * x.max(initial=0)  # Positive definite.
        return x


class Sampler(NamedTuple):
    """Makes samples of one value. Two samplers with one `key` make samples of one kind."""

    key: Hashable
    make: Callable[[Draw], Any]


def sampler(t: Trace, value: Value) -> Sampler:
    """The value's sampler. It leaves no guard, and its samples run none of the script's code."""
    match value:
        case values.Scalar():
            return _number(t, value)
        case ArrayValue():
            view = value.view
            return _array(value.dtype, view.shape, view.strides, view.lengths, _own(value))
        case values.Selection():
            data = data_of(t, value)
            shape = (RAGGED_LENGTH, *data.shape[len(data.mask.shape) if data.mask else 1 :])
            return _array(data.dtype, shape, ..., (), None)
        case values.TupleValue():
            return _composite(t, value.kind, value.items, values.constructor(value.kind))
        case values.SliceValue():
            return _composite(t, slice, (value.start, value.stop, value.step), lambda x: slice(*x))
        case Constructed():
            kind = id(value.function), value.names
            return _composite(t, kind, value.arguments, partial(_construct, value))
        case values.Gated():
            options = [sampler(t, x) for _, x in value.options]
            keys = tuple(x.key for x in options)
            return Sampler(keys, lambda draw: options[draw.seed % len(options)].make(draw))
        case Closure() | values.Method():
            return Sampler("function", lambda draw: _any_function)
        case HostValue():
            return _host(value.sample, is_fixed=value.variable is None)
    raise unsupported_call(UNCOVERED)


def example(t: Trace, value: Value) -> Any:
    """One sample of an object whose constructor may not take every sample."""
    make = sampler(t, value).make
    for seed in range(MAX_ATTEMPTS):
        with suppress(Exception), no_warnings_on_this_thread(), np.errstate(all="ignore"):
            return make(Draw(seed))
    raise unsupported_call(UNCOVERED)


def _construct(value: Constructed, arguments: list[Any]) -> Any:
    made, split = value.build(arguments), len(value.positional)
    if value.function is not dict:
        keywords = dict(zip(value.names, arguments[split:], strict=True))
        vars(made)[CONSTRUCTION] = value.function, tuple(arguments[:split]), keywords
    return made


def _number(t: Trace, value: values.Scalar) -> Sampler:
    kind, dtype = value.kind, value.symbol.dtype
    low, high = t.ints.bounds(value.symbol) if dtype.kind in "iu" else (None, None)

    def make(draw: Draw) -> Any:
        x = draw.numbers(dtype, ()).item()
        return kind(x if low is None or high is None else min(max(x, low), high))

    return Sampler(kind, make)


def _own(array: ArrayValue) -> np.ndarray | None:
    """The elements that one of the script's arrays has now."""
    source, view = array.buffer.source, array.view
    is_known = source and not array.part and not any(view.symbols())
    return view.of(source.sample, int) if source and is_known else None  # type: ignore[arg-type]


def _array(
    dtype: np.dtype[Any], shape: tuple[int, ...], strides: Any, lengths: Any, own: np.ndarray | None
) -> Sampler:
    """`strides` is `...` for C order."""
    if strides is None:
        raise unsupported_call("the result depends on a memory order that is not known here")
    if any(lengths):
        shape = tuple(
            min(n, RAGGED_LENGTH) if x else n for n, x in zip(shape, lengths, strict=True)
        )
    layout = strides is not ... and Layout(dtype, canonical_strides(shape, strides, dtype.itemsize))

    def make(draw: Draw) -> np.ndarray:
        draw.elements += math.prod(shape)
        x = own.copy() if draw.keeps_own() and own is not None else draw.numbers(dtype, shape)
        return with_layout(x, layout, {}) if layout else x

    return Sampler((dtype, shape, layout), make)


def _composite(
    t: Trace, kind: Hashable, items: tuple[Value, ...], build: Callable[[list[Any]], Any]
) -> Sampler:
    parts = [sampler(t, x) for x in items]
    key = kind, *(x.key for x in parts)
    return Sampler(key, lambda draw: build([x.make(draw) for x in parts]))


def _host(x: Any, *, is_fixed: bool) -> Sampler:
    """The sampler of an object from before the launch. Only its floats are varied."""
    kind = type(x)
    if kind in values.STORAGE and values.STORAGE[kind].kind in "fc" and not is_fixed:
        dtype = values.STORAGE[kind]
        return Sampler(kind, lambda draw: x if draw.keeps_own() else kind(draw.numbers(dtype, ())))
    if is_host(HostValue(x), *values.STORAGE, str, range, type(None), type(...)):
        return Sampler((kind, repr(x)), lambda draw: x)
    if kind is np.ndarray and values.is_supported(x.dtype):
        return _array(x.dtype, x.shape, x.strides, (), x)
    if kind in (list, tuple) and len(x) <= MAX_LIST_ITEMS:
        parts = [_host(item, is_fixed=is_fixed) for item in x]
        key = kind, *(part.key for part in parts)
        return Sampler(key, lambda draw: kind([part.make(draw) for part in parts]))
    if kind in (list, tuple) and set(map(type, x)) <= values.STORAGE.keys():
        return Sampler((kind, len(x), type(x[0])), lambda draw: kind(x))
    if kind is np.vectorize:
        return Sampler((kind, repr(x.otypes)), lambda draw: _with_any_function(x))
    if kind is type or isinstance(x, np.dtype) or _is_plain_library_object(x):
        return Sampler((kind, id(x)), lambda draw: x)
    if callable(x):
        return Sampler("function", lambda draw: _any_function)
    raise unsupported_call(UNCOVERED)


def _is_plain_library_object(x: object) -> bool:
    return members_of(type(x)) is not None and not _obstacle(x, True)


def _any_function(*arguments: Any, **keywords: Any) -> Any:
    """Stands for a function that is passed as an argument, which a comparison must not call."""
    total: Any = 0.25
    for x in arguments:
        if not isinstance(x, int | float | np.number) and np.shape(x) != np.shape(arguments[0]):
            continue
        total = total * 0.5 + x
    return total


def _with_any_function(vectorized: Any) -> Any:
    twin = copy.copy(vectorized)
    twin.pyfunc, twin._ufunc = _any_function, {}
    return twin
