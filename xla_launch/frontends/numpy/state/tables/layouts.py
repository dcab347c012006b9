"""The types of what a list or an attribute holds, and the columns in which that is stored.

A layout is a tagged union of options. Its columns are the tag, if there is more than one option,
and then those of each option in turn.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from enum import Enum
from types import BuiltinFunctionType, MemberDescriptorType, SimpleNamespace
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from xla_launch.frontends.numpy.symbolic import named_tuples
from xla_launch.frontends.numpy.symbolic.emitter import INT
from xla_launch.frontends.numpy.symbolic.values import STORAGE, is_supported
from xla_launch.frontends.numpy.symbolic.views import Strides, dense_strides

TAG = np.dtype(np.int8)
_HEAP_TYPE = 1 << 9  # The flag of a class that a `class` statement made, among others.
_IMMUTABLE_TYPE = 1 << 8

Column = TypeVar("Column")


class Number(NamedTuple):
    """A number of exactly this type."""

    kind: type


class Constant(NamedTuple):
    """One particular object, such as None or an enum member. It needs no column."""

    identity: object
    value: Any

    @classmethod
    def of(cls, value: object) -> Constant:
        return cls(value if type(value) is str else id(value), value)


class Text(NamedTuple):
    """A short string, as this many words of `symbolic.characters`."""

    width: int


class Record(NamedTuple):
    """A tuple or a named tuple of a fixed length."""

    kind: type
    items: tuple[Layout, ...]


class Key(NamedTuple):
    """The name of a table. As an option, it stands for a reference to one of its rows.

    Lists go by where they were found or made, arrays by their `ArrayType`, and the others by their
    class. Opaque objects can only be moved about.
    """

    sort: Literal["list", "array", "instance", "opaque"]
    name: Any


class ArrayType(NamedTuple):
    """The dtype, the shape and the memory order that the arrays of one table share.

    If it `is_ragged`, each array has a length of its own, up to that of `shape`.
    """

    char: str
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    is_ragged: bool = False

    def admits(self, array: np.ndarray) -> bool:
        own = array_type(array)
        if not (own and self.is_ragged):
            return own == self
        is_alike = (own.char, own.shape[1:], own.order) == (self.char, self.shape[1:], self.order)
        return is_alike and len(array) <= self.shape[0]

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(self.char)

    @property
    def strides(self) -> Strides:
        axes = range(len(self.shape))
        return dense_strides(
            self.shape, self.dtype.itemsize, axes[:: 1 if self.order == "C" else -1]
        )


Option: TypeAlias = Number | Constant | Text | Record | Key
Layout: TypeAlias = tuple[Option, ...]
# What has one layout: the items of a table's lists (None), or one attribute of its instances.
Cell: TypeAlias = tuple[Key, str | None]


def dtypes_of(layout: Layout) -> list[np.dtype[Any]]:
    """Return the dtype of each of the layout's columns."""
    return [*[TAG] * (len(layout) > 1), *(x for option in layout for x in _own_dtypes(option))]


def _own_dtypes(option: Option) -> list[np.dtype[Any]]:
    if isinstance(option, Number):
        return [STORAGE[option.kind]]
    if isinstance(option, Record):
        return [dtype for item in option.items for dtype in dtypes_of(item)]
    if isinstance(option, Text):
        return [INT] * option.width
    return [INT] if isinstance(option, Key) else []


def by_option(layout: Layout, columns: Sequence[Column]) -> Iterator[Sequence[Column]]:
    """Yield the columns of each option."""
    start = int(len(layout) > 1)
    for option in layout:
        yield columns[start : (start := start + len(_own_dtypes(option)))]


def by_item(record: Record, columns: Sequence[Column]) -> Iterator[Sequence[Column]]:
    """Yield the columns of each of a record's items."""
    start = 0
    for item in record.items:
        yield columns[start : (start := start + len(dtypes_of(item)))]


def keys_in(layout: Layout) -> Iterator[Key]:
    """Yield the tables that the layout refers to."""
    for option in layout:
        if isinstance(option, Key):
            yield option
        elif isinstance(option, Record):
            for item in option.items:
                yield from keys_in(item)


def kind_of(option: Option) -> type:
    """Return the Python type of the objects that an option stands for."""
    if isinstance(option, Key):
        kind: type = {"list": list, "array": np.ndarray}.get(option.sort, option.name)
        return kind
    if isinstance(option, Constant):
        return type(option.value)
    return str if isinstance(option, Text) else option.kind


def array_type(array: np.ndarray) -> ArrayType | None:
    """Return the type of an array that a table can hold, and None for any other."""
    flags = array.flags
    if not (flags.forc and flags.aligned and array.ndim and all(array.shape[1:])):
        return None
    order: Literal["C", "F"] = "C" if flags.c_contiguous else "F"
    return ArrayType(array.dtype.char, array.shape, order) if is_supported(array.dtype) else None


def is_record(kind: type) -> bool:
    """Whether it is `tuple`, or a named tuple that has nothing but its items."""
    return kind is tuple or (named_tuples.is_plain(kind) and not kind.__dictoffset__)


def is_plain_class(kind: type) -> bool:
    """Whether an instance is no more than its attributes, and ends without running any code."""
    if issubclass(kind, Enum) or hasattr(kind, "__del__") or kind is object:
        return False
    bases = [base for base in kind.__mro__[:-1] if base is not SimpleNamespace]
    if any(base.__flags__ & (_HEAP_TYPE | _IMMUTABLE_TYPE) != _HEAP_TYPE for base in bases):
        return False
    home = kind.__module__.partition(".")[0]
    has_own_lookup = any("__getattribute__" in vars(base) for base in bases)
    is_native = any(type(vars(base).get("__new__")) is BuiltinFunctionType for base in bases)
    # The tracer has rules for the objects of these libraries, if it knows which one it is.
    return not (has_own_lookup or is_native or home in ("numpy", "scipy", "logging", "tqdm"))


def empty_instance(kind: type) -> Any:
    """Make an empty list, or an instance of a plain class, without running the script's code."""
    base: Any = next(x for x in (list, SimpleNamespace, object) if issubclass(kind, x))
    return base.__new__(kind)


def slot_of(kind: type, name: str) -> MemberDescriptorType | None:
    """Return the descriptor of an attribute that is in `__slots__`."""
    member = next((vars(base)[name] for base in kind.__mro__ if name in vars(base)), None)
    return member if type(member) is MemberDescriptorType else None
