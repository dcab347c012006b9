"""Where each list was made, so that a restart can make it in a form that allows more changes."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Literal, NoReturn

from xla_launch.frontends.numpy.state.structures import FixedList
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.hints import Restart
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_type
from xla_launch.frontends.numpy.symbolic.values import Value

# A static list has a known length and items of any kinds. A dynamic one has a run-time length.
Form = Literal["static", "dynamic"]


class Sites(dict[Value, Hashable]):
    """A part of the trace: for each list that the region makes, the expression that made it."""

    def __init__(self, t: Trace) -> None:
        super().__init__()


def restart_as(t: Trace, made: Value, form: Form) -> NoReturn:
    """Trace again, with the expression that made this list giving one of that form."""
    site = made.site if isinstance(made, FixedList) else t.part(Sites).get(made)
    if site is None or t.hints.list_forms.get(site) in (form, "dynamic"):
        raise unsupported_type(
            "a list is changed that an inner loop or a library function has made",
            "change a copy of it, made with `list(...)`",
        )
    t.hints.list_forms[site] = form
    raise Restart
