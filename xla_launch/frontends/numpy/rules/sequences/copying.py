"""`copy.copy` and `copy.deepcopy`, for numbers, arrays and lists, and shallow copies of objects."""

from __future__ import annotations

import copy
import operator
from types import NoneType

import numpy as np

from xla_launch.frontends.numpy.rules.definitions.python import lists as loops
from xla_launch.frontends.numpy.rules.heap import lists
from xla_launch.frontends.numpy.rules.numeric.comparisons import type_of
from xla_launch.frontends.numpy.rules.numeric.operands import is_list, items_of
from xla_launch.frontends.numpy.rules.registry import function
from xla_launch.frontends.numpy.rules.sequences.lists import copied, is_long
from xla_launch.frontends.numpy.rules.sequences.standard import run
from xla_launch.frontends.numpy.rules.structures import made_dicts
from xla_launch.frontends.numpy.state.members import special_method
from xla_launch.frontends.numpy.state.structures import Instance
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.refusal import Refused, too_large, unsupported_call
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, HostValue, TupleValue, Value

# Nothing can tell an object of these types from its copy.
_ATOMS = {*values.STORAGE, str, NoneType}
# The rows of a list are compared pair by pair, to see that none is there twice.
MAX_ROWS = 2048
_STEERING_A_COPY = (
    "__new__", "__del__", "__copy__", "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__",
    "__getnewargs__", "__getnewargs_ex__", "__getattr__", "__getattribute__",
)  # fmt: skip


def _not_copied() -> Refused:
    return unsupported_call(
        "a copy is compiled for numbers, arrays and lists, and a shallow one for plain objects too",
        "copy the lists and arrays inside it one by one",
    )


def _is_copied_by_attributes(t: Trace, cls: type) -> bool:
    """Whether a copy of an instance is a new one with the same `__dict__`.

    Python notes a class's slots in it at the first copy, which is therefore left to Python.
    """
    if vars(cls).get("__slotnames__") != [] or not cls.__dictoffset__:
        return False
    dispatch = HostValue(copy.dispatch_table)  # type: ignore[attr-defined]
    is_registered = t.guards.pin(t.guards.read(operator.contains, dispatch, HostValue(cls)))
    return not is_registered and all(
        special_method(t, cls, name) is getattr(object, name, None) for name in _STEERING_A_COPY
    )


@function(copy.copy)
def _copy(t: Trace, x: Value) -> Value:
    if type_of(x) is dict:
        return made_dicts.new(t, made_dicts.entries_of(t, x))
    if isinstance(x, Instance) and _is_copied_by_attributes(t, x.kind):
        return Instance(t, x.kind, x.entries(t))
    if isinstance(x, HostValue) and _is_copied_by_attributes(t, type(x.sample)):
        return Instance(t, type(x.sample), made_dicts.entries_of(t, t.guards.read(vars, x)))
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
