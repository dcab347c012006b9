"""The table of rules for functions, methods and attributes, and the way they are applied.

The tables are empty until `rules.library` is imported. A rule takes the trace, and then the real
function's parameters under their real names. A call with an argument that the rule does not name is
refused. The docstring of `rules` lists the helpers that a rule is written with.
"""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from types import BuiltinFunctionType, MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xla_launch.frontends.numpy.rules.numeric import temporaries
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_call
from xla_launch.frontends.numpy.symbolic.values import NONE, ArrayValue, HostValue, Method, Value
from xla_launch.genuine.lookups import lookups_of

Handler = Callable[..., Value | None]
H = TypeVar("H", bound=Handler)


class Rule(NamedTuple):
    """The tracer's stand-in for one library function, method or attribute."""

    handler: Handler
    name: str
    # Whether the handler deals with gated values itself. Otherwise it runs for each option.
    takes_gated: bool = False


# Keyed by identity, since not everything that is called can be hashed. In our modules, `np.std` is
# the genuine function even if the script has replaced it: see `xla_launch.genuine`.
FUNCTIONS: dict[int, Rule] = {}
METHODS: dict[tuple[type, str], Rule] = {}
ATTRIBUTES: dict[tuple[type, str], Rule] = {}


def function(*targets: Any, takes_gated: bool = False) -> Callable[[H], H]:
    """Register the decorated handler as the rule for these functions."""

    def register(handler: H) -> H:
        for target in targets:
            module = getattr(target, "__module__", None) or "numpy"
            name = f"{module}.{target.__name__}".removeprefix("builtins.")
            FUNCTIONS[id(target)] = Rule(handler, name, takes_gated)
        return handler

    return register


def method(owner: type, *names: str, takes_gated: bool = False) -> Callable[[H], H]:
    """Register a rule for these methods. It takes the receiver after the trace."""
    return _member(METHODS, owner, names, takes_gated)


def field(owner: type, *names: str) -> Callable[[H], H]:
    """Register a rule for reading these attributes."""
    return _member(ATTRIBUTES, owner, names, takes_gated=False)


def _member(
    table: dict[tuple[type, str], Rule], owner: type, names: Sequence[str], takes_gated: bool
) -> Callable[[H], H]:
    def register(handler: H) -> H:
        for name in names:
            table[owner, name] = Rule(handler, f"{owner.__name__}.{name}", takes_gated)
        return handler

    return register


def has_rule(callee: Any) -> bool:
    """Whether there is a rule for this function or bound method."""
    if id(callee) in FUNCTIONS:
        return True
    is_bound = type(callee) in (BuiltinFunctionType, MethodType)
    return is_bound and (type(callee.__self__), getattr(callee, "__name__", "")) in METHODS


def call(
    t: Trace, callee: HostValue, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Trace a call of a function or bound method that has a rule."""
    target = t.guards.require_identity(callee).sample
    if rule := FUNCTIONS.get(id(target)):
        _require_genuine_callees(t, target, rule)
        return _apply(t, rule, args, keywords)
    return call_method(t, HostValue(target.__self__), target.__name__, args, keywords)


def _require_genuine_callees(t: Trace, target: Any, rule: Rule) -> None:
    """Refuse a function that would call something which the script has replaced."""
    lookups = lookups_of(target)
    if lookups and not t.guards.pin(t.guards.read(lookups.are_genuine)):
        names = ", ".join(f"`{owner}.{name}`" for owner, name in lookups.replaced())
        raise unsupported_call(f"`{rule.name}` uses {names}, which the script has replaced")


def call_method(
    t: Trace, receiver: Value, name: str, args: Sequence[Value], keywords: Mapping[str, Value]
) -> Value:
    """Trace a call of a method that `attribute` has found."""
    owner = next(owner for owner in _owners(receiver) if (owner, name) in METHODS)
    return _apply(t, METHODS[owner, name], [receiver, *args], keywords)


def attribute(t: Trace, holder: Value, name: str) -> Value | None:
    """The value of `holder.name`, or None if no rule covers it."""
    for owner in _owners(holder):
        if (owner, name) in ATTRIBUTES:
            return ATTRIBUTES[owner, name].handler(t, holder)
        if (owner, name) in METHODS:
            return Method(holder, name)
    return None


def _owners(value: Value) -> tuple[type, ...]:
    """The types under which the value's methods and attributes are registered."""
    if isinstance(value, ArrayValue | values.Selection):
        return (np.ndarray,)
    if kind := values.number_kind(value):
        return (np.generic, numbers.Number) if issubclass(kind, np.generic) else (numbers.Number,)
    if isinstance(value, HostValue):
        owner: type = np.dtype if isinstance(value.sample, np.dtype) else type(value.sample)
        return (owner,)
    return ()


def _apply(t: Trace, rule: Rule, args: Sequence[Value], keywords: Mapping[str, Value]) -> Value:
    try:
        _signature(rule.handler).bind(t, *args, **keywords)
    except TypeError:
        raise unsupported_call(f"`{rule.name}` is not compiled with these arguments") from None

    def run(*given: Value) -> Value:
        named = dict(zip(keywords, given[len(args) :], strict=True))
        before = temporaries.now(t)
        result = rule.handler(t, *given[: len(args)], **named) or NONE
        temporaries.note_result(rule.name, result, before)
        return result

    arguments = (*args, *keywords.values())
    if rule.takes_gated:
        return run(*arguments)
    return paths.distribute(t, run, *arguments)


_signature = cache(inspect.signature)
