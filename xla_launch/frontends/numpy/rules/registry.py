"""The table of rules for functions, methods and attributes, and the way they are applied.

The tables are empty until `rules.library` is imported. A rule takes the trace, and then the real
function's parameters under their real names. A call with an argument that the rule does not name is
refused, and so may any other be. Then, as for a function without a rule, its definition is traced
(see `definitions`), and failing that it is called out if it is pure (see `calling`). The docstring
of `rules` lists the helpers that a rule is written with.
"""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from types import BuiltinFunctionType, CodeType, MethodType
from typing import Any, NamedTuple, TypeVar

import numpy as np

from xla_launch.frontends import declarations
from xla_launch.frontends.numpy.rules.calling import library_calls, native_ufuncs, objects, purity
from xla_launch.frontends.numpy.rules.calling.purity import PureFunction
from xla_launch.frontends.numpy.rules.definitions import applying, replacements, table
from xla_launch.frontends.numpy.rules.definitions.applying import Inline
from xla_launch.frontends.numpy.rules.numeric import temporaries
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.refusal import Refused, unsupported_call
from xla_launch.frontends.numpy.symbolic.values import NONE, ArrayValue, HostValue, Method, Value
from xla_launch.genuine.lookups import lookups_of
from xla_launch.metrics.events import Reason

Handler = Callable[..., Value | None]
H = TypeVar("H", bound=Handler)
# Calling the function itself would not help with these.
_FINAL_REASONS = (Reason.WOULD_RAISE, Reason.ERROR_STATE)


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
# The code of library functions that are traced as they are written.
INLINED: set[CodeType] = set()


def function(*targets: Any, takes_gated: bool = False) -> Callable[[H], H]:
    """Register the decorated handler as the rule for these functions."""

    def register(handler: H) -> H:
        for target in targets:
            owner = getattr(target, "__objclass__", None)
            home = owner.__name__ if owner else getattr(target, "__module__", None) or "numpy"
            name = f"{home}.{target.__name__}".removeprefix("builtins.").lstrip("_")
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
        kind = list if owner in (values.TupleValue, values.Rows) else getattr(owner, "kind", None)
        spelled = (kind if isinstance(kind, type) else owner).__name__
        for name in names:
            table[owner, name] = Rule(handler, f"{spelled}.{name}", takes_gated)
        return handler

    return register


def covers(t: Trace, callee: Value) -> bool:
    """Whether `call` takes this function, bound method or callable object of a library's."""
    if has_method(t, callee, "__call__"):
        return True
    if not isinstance(callee, HostValue):
        return False
    target = callee.sample
    if id(target) in FUNCTIONS or table.of_function(target) or purity.lookup(target):
        return True
    is_bound = type(target) in (BuiltinFunctionType, MethodType)
    return is_bound and has_method(t, HostValue(target.__self__), getattr(target, "__name__", ""))


def call(
    t: Trace, callee: Value, args: Sequence[Value], keywords: Mapping[str, Value], inline: Inline
) -> Value:
    """Trace a call of something that `covers` accepts."""
    if has_method(t, callee, "__call__") and not _is_declared(callee):
        return call_method(t, callee, "__call__", args, keywords, inline)
    assert isinstance(callee, HostValue)
    target = t.guards.require_identity(callee).sample
    rule, entry = FUNCTIONS.get(id(target)), table.of_function(target)
    if not (rule or entry or purity.lookup(target)):
        return call_method(t, HostValue(target.__self__), target.__name__, args, keywords, inline)
    if rule:
        _require_genuine_callees(t, target, rule.name)
    by_rule = rule and partial(_apply, t, rule, args, keywords)
    by_definition = partial(_apply_definition, t, entry, args, keywords, inline) if entry else None
    return _best_of(t, by_rule, by_definition, partial(purity.lookup, target), args, keywords)


def _is_declared(callee: Value) -> bool:
    return isinstance(callee, HostValue) and id(callee.sample) in declarations.DEFINED


def _require_genuine_callees(t: Trace, target: Any, name: str) -> None:
    """Refuse a function that would call something which the script has replaced."""
    lookups = lookups_of(target)
    if lookups and not t.guards.pin(t.guards.read(lookups.are_genuine)):
        names = ", ".join(f"`{owner}.{member}`" for owner, member in lookups.replaced())
        raise unsupported_call(
            f"`{name}` uses {names}, which the script has replaced",
            "give the replacement a name of its own",
        )


def call_method(
    t: Trace,
    receiver: Value,
    name: str,
    args: Sequence[Value],
    keywords: Mapping[str, Value],
    inline: Inline,
) -> Value:
    """Trace a call of a method that `attribute` has found."""
    rules = (METHODS.get((owner, name)) for owner in _owners(receiver))
    rule, entry = next(filter(None, rules), None), _defined_method(receiver, name)
    given = [receiver, *args]

    def by_definition() -> Value:
        assert entry and isinstance(receiver, HostValue | values.Deferred)
        replacements.require_method(t, entry, receiver, name)
        return _apply_definition(t, entry, args if entry.is_bound else given, keywords, inline)

    by_rule = rule and partial(_apply, t, rule, given, keywords)
    find_pure = partial(objects.method, t, receiver, name)
    return _best_of(t, by_rule, by_definition if entry else None, find_pure, given, keywords)


def attribute(t: Trace, holder: Value, name: str) -> Value | None:
    """The value of `holder.name`, or None if it is nothing of a library's that compiles."""
    if isinstance(holder, HostValue) and table.is_ours(holder.sample):
        return HostValue(getattr(holder.sample, name))
    for owner in _owners(holder):
        if (owner, name) in ATTRIBUTES:
            return ATTRIBUTES[owner, name].handler(t, holder)
    if has_method(t, holder, name):
        return Method(holder, name)
    return objects.attribute(t, holder, name)


def has_method(t: Trace, holder: Value, name: str) -> bool:
    """Whether `call_method` takes this method."""
    has_rule = any((owner, name) in METHODS for owner in _owners(holder))
    return bool(has_rule or _defined_method(holder, name) or objects.method(t, holder, name))


def _defined_method(receiver: Value, name: str) -> table.Entry | None:
    is_object = isinstance(receiver, HostValue | values.Deferred)
    return table.of_method(receiver.sample, name) if is_object else None  # type: ignore[attr-defined]


def _owners(value: Value) -> tuple[type, ...]:
    """The types under which the value's methods and attributes are registered."""
    if isinstance(value, ArrayValue | values.Selection):
        return (np.ndarray,)
    if kind := values.number_kind(value):
        return (np.generic, numbers.Number) if issubclass(kind, np.generic) else (numbers.Number,)
    if isinstance(value, values.TupleValue) and value.kind not in (tuple, list):
        return ()  # The fields of a named tuple may have the names of methods.
    if isinstance(value, values.Compound | values.TupleValue | values.Rows):
        return (type(value),)
    if isinstance(value, HostValue):
        owner: type = np.dtype if isinstance(value.sample, np.dtype) else type(value.sample)
        return (owner,)
    return ()


def _best_of(
    t: Trace,
    by_rule: Callable[[], Value] | None,
    by_definition: Callable[[], Value] | None,
    find_pure: Callable[[], PureFunction | None],
    args: Sequence[Value],
    keywords: Mapping[str, Value],
) -> Value:
    """Apply the rule, or else the definition, or else call the function itself, if that is pure."""

    def by_call() -> Value | None:
        if not (pure := find_pure()):
            return None
        call_out = native_ufuncs.call if type(pure.function) is np.ufunc else library_calls.call
        return call_out(t, pure, args, keywords)

    ways = (by_call, by_definition) if t.call_sites.prefers_calls else (by_definition, by_call)
    refusals: dict[object, Refused] = {}
    for apply in filter(None, (by_rule, *ways)):
        roll_back = applying.checkpoint(t)
        try:
            if (result := apply()) is not None:
                return result
        except Refused as refused:
            is_final = apply is by_rule and refused.reason in _FINAL_REASONS
            if is_final or isinstance(refused, applying.Contradicted):
                raise
            roll_back()
            refusals[apply] = refused
    raise next(refusals[x] for x in (by_rule, by_call, by_definition) if x in refusals) from None


def _apply_definition(
    t: Trace,
    entry: table.Entry,
    args: Sequence[Value],
    keywords: Mapping[str, Value],
    inline: Inline,
) -> Value:
    if entry.name.startswith("scipy."):
        replacements.require_scipy(t, entry)
    elif not entry.is_declared:
        _require_genuine_callees(t, getattr(entry.target, "__func__", entry.target), entry.name)
    return applying.call(t, entry, args, keywords, inline)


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
