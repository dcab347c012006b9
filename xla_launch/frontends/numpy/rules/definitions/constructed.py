"""Objects that only hold their arguments, and that a region therefore makes without a call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from xla_launch.frontends.numpy.rules.calling import opaque
from xla_launch.frontends.numpy.rules.calling.arguments import call_flat, split_arguments
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.values import Deferred, Value, options_of


@dataclass(frozen=True, eq=False)
class Constructed(Deferred):
    """The result of calling `function`. Its last `arguments` went by these `names`."""

    function: Callable[..., Any]
    names: tuple[str, ...]

    @property
    def positional(self) -> tuple[Value, ...]:
        return split_arguments(self.arguments, self.names)[0]

    @property
    def keywords(self) -> dict[str, Value]:
        return split_arguments(self.arguments, self.names)[1]


def constructed(
    function: Callable[..., Any], args: Sequence[Value], keywords: Mapping[str, Value], sample: Any
) -> Constructed:
    """The result of a call that is certain to succeed, and to give an object like `sample`."""
    names = tuple(keywords)
    build = partial(call_flat, function, names)
    return Constructed(build, (*args, *keywords.values()), sample, function, names)


def keep(t: Trace, value: Value) -> None:
    """Forbid changes to the arguments of an object that is kept. It may have computed from them."""
    for _, x in options_of(value):
        if isinstance(x, Constructed):
            opaque.freeze(t, x, f"a {type(x.sample).__name__} has taken it")
