"""Guards that the script has replaced nothing which a target calls, or which a definition does."""

from __future__ import annotations

import operator
from collections.abc import Mapping
from functools import cache
from typing import Any

from xla_launch.frontends.numpy.rules.calling import library_calls, purity
from xla_launch.frontends.numpy.rules.definitions.table import Entry
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_call
from xla_launch.frontends.numpy.symbolic.values import Deferred, HostValue


def require_method(t: Trace, entry: Entry, receiver: HostValue | Deferred, name: str) -> None:
    """Guard that the receiver's method is the entry's target, or refuse."""
    member = t.heap.class_member(type(receiver.sample), name)
    function = getattr(entry.target, "__func__", entry.target)
    is_same = isinstance(member, HostValue) and t.guards.require_identity(member).sample is function
    if isinstance(receiver, HostValue) and entry.is_bound:
        t.guards.require_identity(receiver)
    # A frozen distribution hands the call on to its own copy of a generator.
    owners = [receiver if isinstance(receiver, HostValue) else HostValue(receiver.sample)]
    if "dist" in _names_of(receiver.sample):
        owners.append(t.guards.read(getattr, owners[0], HostValue("dist")))
    for owner in owners:
        kind: Any = type(owner.sample)
        is_same &= not t.guards.pin(
            t.guards.read(_hides_a_method, owner, HostValue(_methods(kind)))
        )
        is_same &= all(_is_untouched(t, base) for base in kind.__mro__[:-1])
    if not is_same:
        raise unsupported_call(
            f"the script has replaced a part of `{entry.name}`",
            "give the replacement a name of its own",
        )


def require_scipy(t: Trace, entry: Entry) -> None:
    """Guard that the functions which SciPy finds by their names are genuine, or refuse."""
    library_calls.require_defaults(t, entry.name)
    special = purity.loaded_module("scipy.special")
    if entry.name.startswith("scipy.stats") and not (special and _is_untouched(t, special)):
        raise unsupported_call(
            f"`{entry.name}` may use a function that the script has replaced",
            "give the replacement a name of its own",
        )


def _names_of(instance: object) -> Mapping[str, Any]:
    return getattr(instance, "__dict__", {})


@cache
def _methods(kind: type) -> frozenset[str]:
    return frozenset(name for base in kind.__mro__ for name, x in vars(base).items() if callable(x))


def _hides_a_method(instance: object, methods: frozenset[str]) -> bool:
    return not methods.isdisjoint(_names_of(instance))


def _is_untouched(t: Trace, owner: object) -> bool:
    """Whether every function of a class or a module is the library's own, under a guard."""
    return bool(t.guards.pin(t.guards.read(_Watch.is_genuine, HostValue(_watch(owner)))))


class _Watch:
    """The functions that a class or a module had when it was first looked at."""

    def __init__(self, owner: object) -> None:
        self._namespace = vars(owner)
        self._members = tuple(self._namespace.values())
        self._functions = tuple(filter(callable, self._members))
        self._was_genuine = all(map(purity.is_libraries, self._functions))

    def is_genuine(self) -> bool:
        now = tuple(self._namespace.values())
        if not _are_same(now, self._members):
            if not _are_same(tuple(filter(callable, now)), self._functions):
                return False
            self._members = now
        return self._was_genuine


_watch = cache(_Watch)


def _are_same(a: tuple[object, ...], b: tuple[object, ...]) -> bool:
    return len(a) == len(b) and all(map(operator.is_, a, b))
