"""Counting elements into a number of bins that is known ahead."""

from __future__ import annotations

import numpy as np

from xla_launch.frontends.numpy.library.registry import function
from xla_launch.frontends.numpy.model import events
from xla_launch.frontends.numpy.model.emitter import FLOAT, INT
from xla_launch.frontends.numpy.model.refusal import unsupported_call, varying_shape
from xla_launch.frontends.numpy.model.trace import Trace, type_of
from xla_launch.frontends.numpy.model.values import NONE, Known, Value, is_none
from xla_launch.frontends.numpy.semantics.operands import (
    Data,
    convert,
    fixed_data,
    static_int,
    value_of,
)


@function(np.bincount)
def _bincount(t: Trace, x: Value, /, weights: Value = NONE, minlength: Value = Known(0)) -> Value:
    data, size, g = fixed_data(t, x), static_int(t, minlength), t.g
    if size <= 0:
        raise varying_shape("`np.bincount` without `minlength` has a length known only at run time")
    amounts = (
        Data.dense(g.broadcast(g.tensor(1), data.shape))
        if is_none(weights)
        else fixed_data(t, weights)
    )
    fits = np.can_cast(data.dtype, INT) and np.can_cast(amounts.dtype, FLOAT)
    if not fits or len(data.shape) != 1 or amounts.shape != data.shape or not data.shape[0]:
        raise unsupported_call("`np.bincount` is not compiled with these arguments")
    bins, dtype = g.cast(data.tensor, INT), INT if is_none(weights) else FLOAT
    t.stop_if(g.either(g.op("Less", bins, g.tensor(0)), g.op("GreaterEqual", bins, g.tensor(size))))
    counts = events.compute(
        t, "ScatterAdd", g.zeros(type_of(dtype, [size])), bins, convert(t, amounts, dtype)
    )
    return value_of(t, Data.dense(counts))
