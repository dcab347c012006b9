"""`copy.copy` and `copy.deepcopy`, for numbers, arrays and lists."""

from __future__ import annotations

import copy
from types import NoneType

import numpy as np

from xla_launch.frontends.numpy.rules.definitions.python import lists as loops
from xla_launch.frontends.numpy.rules.heap import lists
from xla_launch.frontends.numpy.rules.numeric.comparisons import type_of
from xla_launch.frontends.numpy.rules.numeric.operands import is_list, items_of
from xla_launch.frontends.numpy.rules.registry import function
from xla_launch.frontends.numpy.rules.sequences.lists import copied, is_long
from xla_launch.frontends.numpy.rules.sequences.standard import run
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.refusal import Refused, too_large, unsupported_call
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, TupleValue, Value

# Nothing can tell an object of these types from its copy.
_ATOMS = {*values.STORAGE, str, NoneType}
# The rows of a list are compared pair by pair, to see that none is there twice.
MAX_ROWS = 2048


def _not_copied() -> Refused:
    return unsupported_call(
        "copying is compiled only for numbers, arrays, lists of those, and lists of plain lists",
        "copy the lists and arrays inside it one by one",
    )


@function(copy.copy)
def _copy(t: Trace, x: Value) -> Value:
    if type_of(x) in _ATOMS:
        return x
    if isinstance(x, ArrayValue):
        return run(t, np.copy, x)
    if is_list(x):
        return copied(t, x)
    raise _not_copied()


@function(copy.deepcopy)
def _deepcopy(t: Trace, x: Value) -> Value:
    """An item that is in the list twice is copied only once, so there must be no such item."""
    if not is_list(x):
        return _copy(t, x)
    if not is_long(x):
        items = items_of(t, x)
        arrays = [item for item in items if values.is_array(item)]
        if all(item in arrays or type_of(item) in _ATOMS for item in items):
            if any(values.same(a, b) for i, a in enumerate(arrays) for b in arrays[:i]):
                raise _not_copied()
            return TupleValue(tuple(_copy(t, item) for item in items), list)
    source = lists.as_list(t, x)
    if (kinds := lists.item_kinds(t, source)) <= _ATOMS:
        return copied(t, source)
    row = lists.get(t, source, 0)
    is_flat = isinstance(row, lists.ListRef) and lists.item_kinds(t, row) <= _ATOMS
    if not is_flat and not (kinds == {np.ndarray} and isinstance(row, ArrayValue)):
        raise _not_copied()
    _require_distinct(t, source)
    return run(t, loops.copies, source)


def _require_distinct(t: Trace, source: lists.ListRef) -> None:
    g, (handles,) = t.g, lists.rows_of(t, source)
    if (size := handles.shape[0]) > MAX_ROWS:
        raise too_large("a very long list of lists is copied", "write `[row[:] for row in rows]`")
    later, earlier = g.positions(size, 0, 2), g.positions(size, 1, 2)
    is_real = g.op("Less", later, g.symbol(lists.length(t, source)))
    are_same = g.op("Equal", g.reshape(handles, [size, 1]), g.reshape(handles, [1, size]))
    t.deopt_if(g.both(g.both(are_same, is_real), g.op("Less", earlier, later)))
