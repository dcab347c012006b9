"""The functions and methods that make strings: `str`, `repr`, `format` and `join`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from string import Formatter
from typing import Any

from xla_launch.frontends.numpy.rules.access import iteration
from xla_launch.frontends.numpy.rules.heap import lists
from xla_launch.frontends.numpy.rules.heap.lists import ListRef
from xla_launch.frontends.numpy.rules.lookup import numerals
from xla_launch.frontends.numpy.rules.output.texts import (
    is_text,
    snapshot,
    spread,
    static_text,
    text,
)
from xla_launch.frontends.numpy.rules.registry import function, method
from xla_launch.frontends.numpy.rules.sequences.lists import collected
from xla_launch.frontends.numpy.state.tables.references import ListCopy
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import values
from xla_launch.frontends.numpy.symbolic.characters import Characters
from xla_launch.frontends.numpy.symbolic.refusal import (
    unsupported_call,
    would_raise,
)
from xla_launch.frontends.numpy.symbolic.values import (
    HostValue,
    IterableValue,
    Value,
)

_EMPTY = HostValue("")


@method(str, "format", takes_gated=True)
def _format_method(t: Trace, template: Value, /, *args: Value, **keywords: Value) -> Value:
    written = static_text(t, template)
    try:
        fields = [(name or "", spec or "") for _, name, spec, _ in Formatter().parse(written)]
    except ValueError as error:
        raise would_raise(error) from None
    if any("." in name or "[" in name or "{" in spec for name, spec in fields):
        raise unsupported_call(
            "a format looks inside its arguments, or takes a width from them", "use an f-string"
        )
    count, names = len(args), tuple(keywords)

    def build(given: Sequence[Any]) -> str:
        return written.format(*given[:count], **dict(zip(names, given[count:], strict=True)))

    return text(t, build if names else partial(spread, written.format), *args, *keywords.values())


@method(str, "join")
@method(Characters, "join")
def _join(t: Trace, separator: Value, items: Value, /) -> Value:
    if not _may_be_long(t, items):
        return text(t, _joined, separator, *iteration.unpack(t, items))
    copy = collected(t, items)
    if not lists.item_kinds(t, copy) <= {str}:
        raise would_raise("`join` is given something other than strings")
    arguments = snapshot(t, separator), ListCopy(copy.table, copy.handle)
    return values.Deferred(partial(spread, str.join), arguments, "")


def _may_be_long(t: Trace, items: Value) -> bool:
    """Whether it has a number of items that varies, or too many to take one by one."""
    if isinstance(items, ListRef):
        count = lists.length(t, items)
    elif isinstance(items, IterableValue):
        count = items.count
    else:
        return False
    return not isinstance(count, int) or count > iteration.MAX_UNPACKED_ITEMS


def _joined(parts: Sequence[str]) -> str:
    return parts[0].join(parts[1:])


@function(str, takes_gated=True)
def _str(t: Trace, value: Value = _EMPTY, /) -> Value:
    if numerals.is_number(value):
        return numerals.Numeral(str, value)
    return value if is_text(value) else text(t, partial(spread, str), value)


@function(repr, takes_gated=True)
def _repr(t: Trace, value: Value, /) -> Value:
    return text(t, partial(spread, repr), value)


@function(format)
def _format(t: Trace, value: Value, spec: Value = _EMPTY, /) -> Value:
    return text(t, partial(spread, format), value, HostValue(static_text(t, spec)))
