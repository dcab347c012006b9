"""The forms that a loop's variable can take, described so that they outlast a restart.

A form tells which values have it, and makes a blank one for a variable that begins with another.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeGuard

from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.emitter import INT
from xla_launch.frontends.numpy.symbolic.values import ArrayValue, HostValue, Value
from xla_launch.frontends.numpy.symbolic.views import View
from xla_launch.ops.builder import Symbol


class Formless(Exception):
    """The value has no form, since a later trace could not make one like it."""


class Form:
    """The base class of the forms."""

    def holds(self, t: Trace, value: Value) -> bool:
        """Whether the value, which is not gated, has this form."""
        raise NotImplementedError

    def blank(self, t: Trace, depth: int) -> Value:
        """Return a value of this form that exists at this loop depth. Its data is arbitrary."""
        raise NotImplementedError


def form_of(t: Trace, value: Value, *, by_reference: bool = False) -> Form:
    """Return the form of a value, or of its first option.

    With `by_reference`, one of the script's arrays stands for itself, and not for its contents.
    """
    value = values.options_of(value)[0][1]
    if kind := values.number_kind(value):
        return Number(kind)
    if values.is_array(value) and not (by_reference and _is_scripts(value)):
        return Array(value, by_reference)
    return Record(t, value) if values.is_record(value) else Fixed(t, value)


def _is_scripts(array: ArrayValue) -> bool:
    return array.buffer.source is not None and array.view.is_owner


class Number(Form):
    """A number of any type."""

    def __init__(self, kind: type) -> None:
        self._kind = kind

    def holds(self, t: Trace, value: Value) -> bool:
        return values.number_kind(value) is not None

    def blank(self, t: Trace, depth: int) -> Value:
        return HostValue(self._kind(0))


class Array(Form):
    """An array. The phi requires that all have one layout, which is that of the blank."""

    def __init__(self, like: ArrayValue, by_reference: bool) -> None:
        self._by_reference = by_reference
        self._type, self._strides = type_of(like.dtype, like.shape), like.view.strides
        self._is_ragged = [bool(length) for length in like.view.lengths]

    def holds(self, t: Trace, value: Value) -> bool:
        return values.is_array(value) and not (self._by_reference and _is_scripts(value))

    def blank(self, t: Trace, depth: int) -> Value:
        buffer = t.hidden_buffer(self._type)
        lengths = tuple(t.g.const(0, INT) if x else None for x in self._is_ragged)
        buffer.view, buffer.is_blank = View.whole(self._type.shape, self._strides, lengths), True
        buffer.depth = depth
        return values.owner_of(buffer)


class Record(Form):
    """A tuple of one type and length, or a compound, with a form for each inner value."""

    def __init__(self, t: Trace, like: Value) -> None:
        self._like = like
        self._inner = [form_of(t, x) for x in values.inner_of(like)]
        self._prototype(t)

    def holds(self, t: Trace, value: Value) -> bool:
        return values.are_alike(self._prototype(t), value)

    def blank(self, t: Trace, depth: int) -> Value:
        return values.with_inner(self._prototype(t), [x.blank(t, depth) for x in self._inner])

    def _prototype(self, t: Trace) -> Value:
        if not isinstance(self._like, values.Compound):
            return self._like
        if (revived := self._like.revived(t)) is None:
            raise Formless
        return revived


class Fixed(Form):
    """One object that exists before the loop, such as None, a string, a function or an instance."""

    def __init__(self, t: Trace, value: Value) -> None:
        self._recipe = _recipe(t, value)

    def holds(self, t: Trace, value: Value) -> bool:
        return is_one_object(self.blank(t, 0), value)

    def blank(self, t: Trace, depth: int) -> Value:
        return _found(t, self._recipe)


def is_one_object(a: Value, b: Value) -> bool:
    """As `values.same`, except that equal literals, or one method of one object, count as one."""
    if _is_literal(a) and _is_literal(b):
        return bool(a.sample == b.sample)
    if not (isinstance(a, values.Method) and isinstance(b, values.Method)):
        return values.same(a, b)
    if isinstance(a.function, str) or isinstance(b.function, str):
        return a.function == b.function and values.same(a.receiver, b.receiver)
    return values.same(a.function, b.function) and values.same(a.receiver, b.receiver)


def _is_literal(value: Value) -> TypeGuard[HostValue]:
    return isinstance(value, HostValue) and value.variable is None and type(value.sample) is str


def position_among(t: Trace, value: Value, objects: Mapping[int, Value]) -> Symbol | None:
    """Return the key of the object that one of the script's is, if it is any.

    The guard finds it anew for each launch, so that all of them share one specialization.
    """
    hosts = {k: x for k, x in objects.items() if isinstance(x, HostValue)}
    known = (HostValue(tuple(hosts)), *hosts.values())
    if not isinstance(value, HostValue) or _key_of(*(x.sample for x in (value, *known))) is None:
        return None
    key = t.guards.read(_key_of, value, *known)
    t.guards.require_type(key)
    return t.number(key, varying=True)


def _key_of(value: object, keys: tuple[int, ...], *objects: object) -> int | None:
    return next((key for key, x in zip(keys, objects, strict=True) if x is value), None)


class _Read(NamedTuple):
    """How the guards reach one of the script's objects. The heap is told if it `is_loaded`."""

    function: Any
    operands: tuple[_Recipe, ...]
    is_loaded: bool


class _Binding(NamedTuple):
    """How to get a bound method."""

    receiver: _Recipe
    function: _Recipe | str


_Recipe = Value | _Read | _Binding


def _recipe(t: Trace, value: Value) -> _Recipe:
    """Return how a later trace can find the object. Its identity would do for one launch only."""
    if isinstance(value, values.Marker):
        return value
    if isinstance(value, values.Method):
        function = value.function
        return _Binding(
            _recipe(t, value.receiver),
            function if isinstance(function, str) else _recipe(t, function),
        )
    host = value.buffer.source if values.is_array(value) and value.view.is_owner else value
    if not isinstance(host, HostValue):
        raise Formless
    if (step := t.guards.step_of(host)) is None:
        return host
    reader, operands = step
    return _Read(reader, tuple(_recipe(t, x) for x in operands), t.heap.has_loaded(host))


def _found(t: Trace, recipe: _Recipe) -> Value:
    """Return the value of the object in this trace."""
    if isinstance(recipe, _Binding):
        receiver, function = recipe
        return values.Method(
            _found(t, receiver), function if isinstance(function, str) else _found(t, function)
        )
    if isinstance(recipe, _Read) and recipe.is_loaded:
        return t.heap.load(recipe.function, *(_read(t, x) for x in recipe.operands))
    return _read(t, recipe) if isinstance(recipe, _Read) else recipe


def _read(t: Trace, recipe: _Recipe) -> HostValue:
    if isinstance(recipe, HostValue):
        return recipe
    assert isinstance(recipe, _Read)
    host = t.guards.read(recipe.function, *(_read(t, x) for x in recipe.operands))
    t.guards.require_type(host)
    return host
