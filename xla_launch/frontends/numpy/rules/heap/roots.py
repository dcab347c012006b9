"""The script's objects that are kept in tables, and which a variable or the like leads to."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np

from xla_launch.frontends.numpy.state.tables import layouts
from xla_launch.frontends.numpy.state.tables.layouts import Key
from xla_launch.frontends.numpy.state.tables.references import Reference, to_row
from xla_launch.frontends.numpy.state.tables.storage import Tables
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.hints import Restart
from xla_launch.frontends.numpy.symbolic.refusal import Refused, aliasing
from xla_launch.frontends.numpy.symbolic.values import HostValue, describe

# Keys of `Hints.choices`: a list was put in a table for speed alone, and that has failed.
_PREFERRED, _AVOIDED = "tables are preferred", "tables are avoided"


def reference_to(t: Trace, host: HostValue) -> Reference | None:
    """Return the reference to an object that has just been read, if it is kept in a table."""
    tables, path = t.part(Tables), t.guards.path(host)
    if path not in tables.schema.roots and id(host.sample) not in tables.survey.keys:
        return None
    known = tables.survey.keys.get(id(host.sample))
    if not (key := known if known and known.sort != "list" else _key_of(host.sample, path)):
        return None
    tables.schema.roots.add(path)
    t.guards.require_type(host)
    return _loaded(t, key, host, host.sample)


def derived(t: Trace, function: Callable[[Any], list[Any]], host: HostValue) -> Reference:
    """Return the list that each launch makes from one of the script's objects."""
    name = function, t.guards.path(host)
    if name not in t.hints.choices:
        t.hints.choices[name] = function(host.sample)
    return _loaded(t, Key("list", name), host, t.hints.choices[name], function)


def _loaded(
    t: Trace, key: Key, host: HostValue, sample: object, derive: Callable[[Any], Any] | None = None
) -> Reference:
    tables = t.part(Tables)
    tables.survey.add_root(key, sample)
    tables.check_survey()
    table = tables.table(key)
    return to_row(table, table.add_root(host, derive))


def _key_of(sample: object, path: object) -> Key | None:
    kind = type(sample)
    if kind is list:
        return Key("list", path)
    if isinstance(sample, np.ndarray):
        type_ = layouts.array_type(sample) if kind is np.ndarray else None
        return Key("array", type_) if type_ and sample.size else None
    return Key("instance", kind) if layouts.is_plain_class(kind) else None


def keep_in_table(t: Trace, host: HostValue) -> NoReturn:
    """Trace again with one of the script's objects in a table, or refuse."""
    roots, path = t.part(Tables).schema.roots, t.guards.path(host)
    if path in roots or not _key_of(host.sample, path):
        raise aliasing(
            f"{describe(host)} is used here in a way that a list's items cannot be",
            "put a copy of it in the list",
        )
    roots.add(path)
    raise Restart


def prefer_table(t: Trace, host: HostValue) -> None:
    """As `keep_in_table`, for a list that could also be read item by item."""
    if _AVOIDED not in t.hints.choices and t.heap.has_loaded(host):
        t.hints.choices[_PREFERRED] = True
        keep_in_table(t, host)


def give_up_preference(t: Trace, refusal: Refused) -> bool:
    """After a refusal, forget the tables if they were only preferred. True if so.

    If the region is refused without them too, the first refusal is the one that helps.
    """
    choices = t.hints.choices
    if first := choices.get(_AVOIDED):
        vars(refusal).update(first)
    if not choices.get(_PREFERRED):
        return False
    for learnt in (choices, t.hints.patterns, t.hints.list_forms):
        learnt.clear()
    choices[_AVOIDED] = vars(refusal)
    return True
