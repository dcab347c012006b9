"""Finding the pattern that covers a loop variable's numbers, arrays or views."""

from __future__ import annotations

from collections.abc import Sequence
from types import NoneType

from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.hints import Pattern, Ragged, Window
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, Value
from xla_launch.frontends.numpy.symbolic.views import View

# The least capacity of an array that a loop makes longer.
MIN_GROWING_CAPACITY = 64


def kinds_of(value: Value) -> frozenset[type] | None:
    """Return the types that a number can have, or None if the value may be something else.

    None and `UNBOUND` count as numbers here, since a variable often starts as one of them.
    """
    kinds = [kind_of(option) for _, option in values.options_of(value)]
    return frozenset(filter(None, kinds)) if all(kinds) else None


def kind_of(value: Value) -> type | None:
    if value is values.UNBOUND:
        return values.Marker
    return NoneType if values.is_none(value) else values.number_kind(value)


def array_pattern(arrays: Sequence[ArrayValue], current: Pattern) -> Pattern:
    """Return the pattern that covers these arrays. An axis that is ragged in any has a capacity.

    An array that outgrows even the capacity which was chosen for it is given room to grow, once.
    """
    rank = len(arrays[0].shape)
    old = current if isinstance(current, Ragged) else Ragged((None,) * rank)
    if any(len(array.shape) != rank for array in arrays) or len(old.capacity) != rank:
        return "array"
    capacity, has_room = list(old.capacity), old.has_room
    for axis, limit in enumerate(old.capacity):
        most = max(array.shape[axis] for array in arrays)
        if limit is None:
            capacity[axis] = most if any(x.view.lengths[axis] for x in arrays) else None
        elif most > limit and not old.has_room:
            capacity[axis], has_room = max(2 * limit, most, MIN_GROWING_CAPACITY), True
    is_ragged = any(limit is not None for limit in capacity)
    return Ragged(tuple(capacity), has_room) if is_ragged else "array"


def window_pattern(start: Value, end: Value, current: Pattern) -> Window | None:
    """Return the pattern for a view that is cut from the same buffer again, if its size changes."""
    if not (values.is_array(start) and is_arrays(end)) or not isinstance(current, Window | None):
        return None
    own, moving = start.view, set(current.moving if current else ())
    for array in arrays_of(end):
        view = array.view
        if (array.buffer, array.part) != (start.buffer, start.part) or _course(view) != _course(
            own
        ):
            return None
        moving |= {k for k, x in enumerate(view.starts) if x != own.starts[k]}
        moving |= {x.source for x, y in zip(view.axes, own.axes, strict=True) if x != y}
    window = Window(frozenset(moving))
    sizes = {(x.shape, x.view.lengths) for x in (start, *arrays_of(end))}
    return window if (current or len(sizes) > 1) and can_slide(start, window) else None


def _course(view: View) -> object:
    """Return all that describes a view, apart from where it starts and how long it is."""
    return view.frame, view.base, view.remap, view.strides, [(x.source, x.step) for x in view.axes]


def can_slide(array: ArrayValue, window: Window) -> bool:
    """Whether a start and a length for each moving dimension can describe the view."""
    view = array.view
    sources = {axis.source for axis in view.axes if axis.step == 1}
    return window.moving <= sources - {None} and not (view.base or view.remap)


def is_arrays(value: Value) -> bool:
    return all(values.is_array(option) for _, option in values.options_of(value))


def arrays_of(value: Value) -> list[ArrayValue]:
    """Return the options of the value that are arrays."""
    return [array for _, array in array_options(value)]


def array_options(value: Value) -> list[tuple[Condition, ArrayValue]]:
    return [(c, x) for c, x in values.options_of(value) if values.is_array(x)]
