"""Objects that a region makes without a call, and whose fields definitions can read."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from xla_launch.frontends.numpy.symbolic.values import Deferred, TupleValue, Value


@dataclass(frozen=True, eq=False)
class Constructed(Deferred):
    """An object that only holds its arguments, of which the last went by these `names`.

    `fields` gives its attributes, from its positional arguments and its keywords.
    """

    names: tuple[str, ...]
    fields: Callable[[tuple[Value, ...], dict[str, Value]], Mapping[str, Value]]

    @property
    def keywords(self) -> dict[str, Value]:
        named = self.arguments[len(self.arguments) - len(self.names) :]
        return dict(zip(self.names, named, strict=True))

    def field(self, name: str) -> Value | None:
        positional = self.arguments[: len(self.arguments) - len(self.names)]
        return self.fields(positional, self.keywords).get(name)


def constructed(
    function: Callable[..., Any],
    args: Sequence[Value],
    keywords: Mapping[str, Value],
    sample: Any,
    fields: Callable[[tuple[Value, ...], dict[str, Value]], Mapping[str, Value]] = lambda *_: {},
) -> Constructed:
    """The result of a call that is certain to succeed, and to give an object like `sample`."""
    split, names = len(args), tuple(keywords)

    def build(arguments: Sequence[Any]) -> Any:
        return function(*arguments[:split], **dict(zip(names, arguments[split:], strict=True)))

    return Constructed(build, (*args, *keywords.values()), sample, names, fields)


def keyword_dict(keywords: Mapping[str, Value]) -> Constructed:
    """The dict of a `**` parameter."""
    return constructed(dict, (), keywords, {})


def entries_of(value: Value) -> dict[str, Value] | None:
    """The entries of such a dict, or None for any other value."""
    return value.keywords if isinstance(value, Constructed) and type(value.sample) is dict else None


def as_args_and_kwds(args: tuple[Value, ...], keywords: dict[str, Value]) -> dict[str, Value]:
    """The fields of a frozen distribution, whose first argument is its generator."""
    return {"dist": args[0], "args": TupleValue(args[1:]), "kwds": keyword_dict(keywords)}
