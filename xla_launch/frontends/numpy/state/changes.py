"""Explaining a recompilation: which inputs differ between two traces, in the script's names."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from types import BuiltinFunctionType, CodeType, FunctionType
from typing import Any, NamedTuple

import numpy as np

from xla_launch.graph import TensorType

MAX_CHANGES = 6
# The guard function's parameters, in order. The namespaces of variables need no name.
_INPUT_NAMES = ("", "", "", "the loop's items", "np.geterr()")


class Expected(NamedTuple):
    """Two descriptions of an input: what its guard demands, and what it was when traced."""

    demand: str
    value: str


def summary(value: Any, only_type: bool = False) -> str:
    """Describe a value briefly, without calling any of the script's code."""
    kind = type(value)
    if kind is np.ndarray:
        order = "" if value.flags.c_contiguous else f" with strides {value.strides}"
        return f"{TensorType.of(value)}{order}"
    if not only_type and (kind in (bool, int, float, complex, str) or value is None):
        return repr(value)[:40]
    if not only_type and issubclass(kind, np.generic):
        return str(value)
    if kind in (FunctionType, BuiltinFunctionType, np.ufunc):
        return str(value.__name__)
    return value.co_name if kind is CodeType else kind.__name__


def changes(old: Mapping[object, Expected], new: Mapping[object, Expected]) -> tuple[str, ...]:
    """List the inputs whose guards differ, each as "name: old -> new". Keys are access paths."""
    found = {
        f"{name_of(path)}: {old[path].value} -> {now.value}": None
        for path, now in new.items()
        if old.get(path, now).demand != now.demand and old[path].value != now.value
    }
    return tuple(found)[:MAX_CHANGES]


def name_of(path: Any) -> str:
    """Spell an access path (see `Guards.path`) as the script would, such as `model.weights[0]`."""
    if type(path) is int:
        return _INPUT_NAMES[path]
    function, *operands = path
    if function == "object":
        return "an object"
    if isinstance(function, type) and type(operands[0]) in (str, int):
        return str(operands[0])
    label = getattr(function, "__name__", "")
    holder, *rest = map(name_of, operands)
    if label in ("get", "getitem", "_list_item") and rest:
        if holder.endswith(".__globals__") or not holder:
            return _unquoted(rest[0])
        if holder.startswith("vars("):
            return f"{holder[5:-1]}.{_unquoted(rest[0])}"
        return holder if "the loop's" in holder else f"{holder}[{rest[0]}]"
    if label in ("getattr", "_member") and rest:
        return holder if "cell_contents" in rest[0] else f"{holder}.{_unquoted(rest[0])}"
    return f"{label.lstrip('_')}({', '.join([holder, *rest])})"


def _unquoted(text: str) -> str:
    return str(ast.literal_eval(text)) if text.startswith(("'", '"')) else text
