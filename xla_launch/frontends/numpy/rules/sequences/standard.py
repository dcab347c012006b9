"""Registering rules for the standard library, and calling the definitions that they use."""

from __future__ import annotations

from collections.abc import Callable
from types import BuiltinFunctionType, ModuleType
from typing import Any

from xla_launch.frontends.numpy.rules import registry
from xla_launch.frontends.numpy.rules.registry import H
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.refusal import aliasing
from xla_launch.frontends.numpy.symbolic.values import HostValue, Value, describe
from xla_launch.runtime.process.writers import other_writers

# The flag of a class that is written in C.
_IMMUTABLE_TYPE = 1 << 8


def standard(module: ModuleType, name: str, *, takes_gated: bool = False) -> Callable[[H], H]:
    """Register a rule for a function or class of a C module, unless it is missing or replaced."""
    target = getattr(module, name, None)
    is_class = type(target) is type and bool(target.__flags__ & _IMMUTABLE_TYPE)
    is_in_c = is_class or type(target) is BuiltinFunctionType
    is_genuine = is_in_c and target.__name__ == name  # type: ignore[union-attr]
    is_genuine = is_genuine and str(target.__module__).lstrip("_") == module.__name__.lstrip("_")
    return registry.function(*([target] if is_genuine else []), takes_gated=takes_gated)


def run(t: Trace, function: Callable[..., Any], *args: Value) -> Value:
    """Trace a call of a definition, or of a function that has a rule."""
    return t.call(HostValue(function), args, {})


def require_unshared(t: Trace, host: HostValue) -> None:
    """Refuse an object whose reads no commit validates, if anything else could change it."""
    if not t.guards.pin(t.guards.read(_has_no_other_writer, host)):
        raise aliasing(
            f"{describe(host)} could also be changed by another thread or by a signal handler",
            "make it inside the function that uses it",
        )


def _has_no_other_writer(_: object) -> bool:
    return not other_writers()
