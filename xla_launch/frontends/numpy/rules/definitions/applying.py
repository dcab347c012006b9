"""Tracing a call by the first definition that agrees with its target, and that compiles."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial

from xla_launch.frontends.numpy.rules.definitions import comparison
from xla_launch.frontends.numpy.rules.definitions.table import UNCOVERED, Entry, Function
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.refusal import Refused, unsupported_call
from xla_launch.frontends.numpy.symbolic.values import HostValue, Value
from xla_launch.metrics.events import Reason

# The tracer's way to inline a definition.
Inline = Callable[[Function, Sequence[Value], dict[str, Value]], Value]


class Contradicted(Refused):
    """The user's definition differs from its target, which the user must be told."""


def call(
    t: Trace, entry: Entry, args: Sequence[Value], keywords: Mapping[str, Value], inline: Inline
) -> Value:
    """Trace the call, or refuse it and leave the trace as it was."""
    uncovered = f"`{entry.name}` is not compiled with these arguments"
    refusal = unsupported_call(uncovered)
    for definition in entry.definitions:
        if not _takes(definition, args, keywords):
            continue
        roll_back = checkpoint(t)
        try:
            run = partial(_inline, t, entry, definition, inline, tuple(keywords))
            return paths.distribute(t, run, *args, *keywords.values())
        except Refused as refused:
            roll_back()
            refusal = refused
    if refusal.detail == UNCOVERED:
        refusal.detail = uncovered
    raise refusal


def require_method(t: Trace, entry: Entry, receiver: Value, name: str) -> None:
    """Guard that the receiver's method is the entry's target, or refuse."""
    member = t.heap.class_member(type(receiver.sample), name)  # type: ignore[attr-defined]
    function = getattr(entry.target, "__func__", entry.target)
    is_same = isinstance(member, HostValue) and t.guards.require_identity(member).sample is function
    if isinstance(receiver, HostValue):
        if entry.is_bound:
            t.guards.require_identity(receiver)
        is_same &= not t.guards.pin(t.guards.read(_has_own, receiver, HostValue(name)))
    if not is_same:
        raise unsupported_call(f"the script has replaced `{entry.name}`")


def _has_own(instance: object, name: str) -> bool:
    return name in getattr(instance, "__dict__", ())


def checkpoint(t: Trace) -> Callable[[], None]:
    """Return a function that forgets the code that is traced from now on."""
    path, condition, slots = t.path, t.path.condition, dict(t.path.slots)
    forget_writes, exits = t.scope.checkpoint(), len(t.side_exits)

    def roll_back() -> None:
        forget_writes()
        t.path, path.condition, path.slots = path, condition, slots
        del t.side_exits[exits:]

    return roll_back


def _takes(definition: Function, args: Sequence[Value], keywords: Mapping[str, Value]) -> bool:
    try:
        _signature(definition).bind(*args, **keywords)
    except TypeError:
        return False
    return True


def _inline(
    t: Trace,
    entry: Entry,
    definition: Function,
    inline: Inline,
    names: tuple[str, ...],
    *given: Value,
) -> Value:
    split = len(given) - len(names)
    args, keywords = given[:split], dict(zip(names, given[split:], strict=True))
    if why := comparison.difference(t, entry, definition, args, keywords):
        if not entry.is_declared:
            raise unsupported_call(UNCOVERED)
        detail = f"the definition of `{entry.name}` differs from that function: it {why}"
        raise Contradicted(Reason.UNSUPPORTED_CALL, detail)
    return inline(definition, args, keywords)


_signature = cache(inspect.signature)
