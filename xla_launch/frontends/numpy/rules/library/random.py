"""The methods of `Generator` and `RandomState`. `np.random.rand` and its like are such methods."""

from __future__ import annotations

from contextlib import suppress
from functools import cache, partial

import numpy as np
from numpy.random import Generator, RandomState

from xla_launch.frontends.numpy.rules.numeric.draws import Family, draw
from xla_launch.frontends.numpy.rules.numeric.operands import (
    ArrayData,
    array_of,
    convert,
    fixed_data,
    static_int,
    static_ints,
)
from xla_launch.frontends.numpy.rules.registry import method
from xla_launch.frontends.numpy.state import fp_checks
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.emitter import FLOAT, INT
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_call, would_raise
from xla_launch.frontends.numpy.symbolic.values import (
    NONE,
    HostValue,
    TupleValue,
    Value,
    is_none,
    number_kind,
)
from xla_launch.ops.builder import Symbol

ZERO, ONE = HostValue(0.0), HostValue(1.0)
MAX_INTEGER = 2**62


def _shape(t: Trace, size: Value, *parameters: Symbol) -> tuple[int, ...]:
    """The shape of a draw: its `size`, or else that of its broadcast parameters."""
    shapes = [x.shape for x in parameters]
    with suppress(ValueError):
        asked = np.broadcast_shapes(*shapes) if is_none(size) else static_ints(t, size)
        if np.broadcast_shapes(asked, *shapes) == asked:
            return asked
    raise would_raise("the size does not match the parameters")


def _result(t: Trace, x: Symbol, size: Value, kind: type = float) -> Value:
    """The numbers as an array, or as one number of type `kind` if no size was asked for."""
    return t.scalar(x, kind) if is_none(size) and not x.shape else array_of(t, ArrayData.dense(x))


def _parameter(t: Trace, value: Value) -> Symbol:
    data = fixed_data(t, value)
    if data.dtype.kind == "c":
        raise would_raise("a parameter is complex")
    return convert(t, data, FLOAT)


def _require_scale(t: Trace, x: Symbol) -> None:
    """Leave a scale that is negative or not finite to NumPy."""
    if x.constant is None or np.signbit(x.constant).any() or not np.isfinite(x.constant).all():
        t.deopt_if(t.g.either(t.g.op("Signbit", x), fp_checks.not_finite(t.g, x)))


def _standard(name: str, t: Trace, generator: HostValue, size: Value = NONE) -> Value:
    """The rule for a distribution without parameters."""
    return _result(t, draw(t, generator, Family(name, (), FLOAT), _shape(t, size)), size)


def _with_dimensions(name: str, t: Trace, generator: HostValue, /, *sizes: Value) -> Value:
    """The rule for `rand` and `randn`, which take each dimension as an argument."""
    if not all(map(number_kind, sizes)):
        raise would_raise("a size is not an integer")
    return _standard(name, t, generator, TupleValue(sizes) if sizes else NONE)


@cache
def _rounds_twice() -> bool:
    """Whether this build of NumPy rounds `scale * x` before it adds the offset."""
    drawn, standard = (np.random.default_rng(0) for _ in range(2))
    return bool((drawn.normal(0.1, 0.7, 99) == 0.1 + 0.7 * standard.standard_normal(99)).all())


def _scaled(
    t: Trace, generator: HostValue, name: str, size: Value, scale: Symbol, *offset: Symbol
) -> Value:
    """`scale * x`, plus any offset, for draws `x` of the standard distribution `name`."""
    if offset and t.has_numpys_bits and not _rounds_twice():
        raise unsupported_call("this build of NumPy scales random numbers by a fused multiply-add")
    _require_scale(t, scale)
    x = draw(t, generator, Family(name, (), FLOAT), _shape(t, size, scale, *offset))
    x = t.g.op("Multiply", scale, x)
    return _result(t, t.g.op("Add", *offset, x) if offset else x, size)


def _normal(
    t: Trace, generator: HostValue, loc: Value = ZERO, scale: Value = ONE, size: Value = NONE
) -> Value:
    return _scaled(t, generator, "standard_normal", size, _parameter(t, scale), _parameter(t, loc))


def _uniform(
    t: Trace, generator: HostValue, low: Value = ZERO, high: Value = ONE, size: Value = NONE
) -> Value:
    start = _parameter(t, low)
    width = t.g.op("Subtract", _parameter(t, high), start)
    return _scaled(t, generator, "random", size, width, start)


def _exponential(t: Trace, generator: HostValue, scale: Value = ONE, size: Value = NONE) -> Value:
    return _scaled(t, generator, "standard_exponential", size, _parameter(t, scale))


def _integers(
    name: str, t: Trace, generator: HostValue, low: Value, high: Value = NONE, size: Value = NONE
) -> Value:
    start = 0 if is_none(high) else static_int(t, low)
    stop = static_int(t, low if is_none(high) else high)
    if not -MAX_INTEGER < start < stop < MAX_INTEGER:
        raise unsupported_call(f"`{name}` is not compiled for this range")
    x = draw(t, generator, Family(name, (start, stop), INT), _shape(t, size))
    kind = int if name == "randint" else np.int64
    return _result(t, t.ints.bounded(x, (start, stop - 1)), size, kind)


for _owner in (Generator, RandomState):
    for _name in ("random", "standard_normal", "standard_exponential"):
        method(_owner, _name)(partial(_standard, _name))
    method(_owner, "normal")(_normal)
    method(_owner, "uniform")(_uniform)
    method(_owner, "exponential")(_exponential)
method(Generator, "integers")(partial(_integers, "integers"))
method(RandomState, "randint")(partial(_integers, "randint"))
method(RandomState, "random_sample")(partial(_standard, "random"))
method(RandomState, "rand")(partial(_with_dimensions, "random"))
method(RandomState, "randn")(partial(_with_dimensions, "standard_normal"))
