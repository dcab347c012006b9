"""Telling the named tuples that behave as tuples do, and so can be held as their items."""

from __future__ import annotations

import collections
from types import FunctionType

# With any of these overridden, the items alone would not say what the object does.
_AS_IN_TUPLE = (
    "__init__", "__iter__", "__len__", "__getitem__", "__contains__", "__eq__", "__ne__", "__lt__",
    "__le__", "__gt__", "__ge__", "__hash__", "__getattribute__", "__bool__", "__del__",
    "__getattr__", "__reversed__", "__array__", "__array_ufunc__", "__array_function__",
    "__array_priority__", "__index__",
)  # fmt: skip


def generated_name(function: object) -> str:
    """The name of a method that `namedtuple` has made, or "" for any other object."""
    if type(function) is not FunctionType:
        return ""
    code = function.__code__
    if code.co_name == "<lambda>" and function.__globals__.get("_tuple_new") is tuple.__new__:
        return "__new__"
    is_own = code.co_filename == collections.namedtuple.__code__.co_filename
    return code.co_name if is_own and code.co_qualname.startswith("namedtuple.") else ""


def is_plain(kind: type) -> bool:
    """Whether it is a class of named tuples that hold nothing else, and that `_make` builds."""
    if not issubclass(kind, tuple) or kind.__dictoffset__ or type(kind) is not type:
        return False
    make = getattr(getattr(kind, "_make", None), "__func__", None)
    return generated_name(make) == "_make" and all(
        getattr(kind, name, None) is getattr(tuple, name, None) for name in _AS_IN_TUPLE
    )
