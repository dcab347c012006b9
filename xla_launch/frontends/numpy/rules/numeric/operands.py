"""Conversions between the tracer's values and array data, indices, options and truths."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from types import EllipsisType, NoneType
from typing import Any, NamedTuple, NoReturn, TypeGuard, cast

import numpy as np

from xla_launch.frontends.numpy.rules.numeric import masks
from xla_launch.frontends.numpy.state import fp_checks, lists, paging, paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic import protocols, windows
from xla_launch.frontends.numpy.symbolic.emitter import BOOL, FLOAT, INT, Condition
from xla_launch.frontends.numpy.symbolic.frames import Slot
from xla_launch.frontends.numpy.symbolic.hints import Restart
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import (
    aliasing,
    unsupported_type,
    varying_shape,
    would_raise,
)
from xla_launch.frontends.numpy.symbolic.values import (
    STORAGE,
    ArrayValue,
    Compound,
    Gated,
    HostValue,
    Rows,
    Scalar,
    Selection,
    SliceValue,
    TupleValue,
    Value,
    describe,
    is_supported,
    number_kind,
    options_of,
)
from xla_launch.frontends.numpy.symbolic.views import (
    Lengths,
    Strides,
    dense_strides,
    memory_order,
)
from xla_launch.graph import TensorType
from xla_launch.ops.builder import Symbol

DType = np.dtype[Any]

# A longer list is read as a whole, and only if it holds numbers of one type.
MAX_LIST_ITEMS = 64
# Defaults for the parameters of rules.
ZERO, ONE, LAST = HostValue(0), HostValue(1), HostValue(-1)
TRUE, FALSE = HostValue(True), HostValue(False)


class ArrayData(NamedTuple):
    """The elements of an array or a number at one moment, which later writes do not change."""

    symbol: Symbol
    strides: Strides
    # For each axis whose length varies, that length. The tensor is padded to its upper bound.
    lengths: Lengths
    # For `array[mask]`, which is kept at the array's full size.
    mask: Symbol | None = None
    # The type of a Python number, which NumPy adapts to the other operands.
    weak: type | None = None
    # The array that it was read from, if it is no new one.
    array: ArrayValue | None = None

    @classmethod
    def dense(cls, symbol: Symbol, lengths: Lengths = ()) -> ArrayData:
        """A tensor as the data of a new array in C order."""
        strides = dense_strides(symbol.shape, symbol.dtype.itemsize)
        return cls(symbol, strides, lengths or (None,) * len(symbol.shape))

    @property
    def dtype(self) -> DType:
        return self.symbol.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.symbol.shape

    @property
    def ndim(self) -> int:
        """The number of axes that the script sees. What a mask picks lies along one."""
        return len(self.shape) - (len(self.mask.shape) - 1 if self.mask else 0)

    @property
    def has_fixed_strides(self) -> bool:
        """Whether `strides` holds at any run-time lengths, as for a slice of a fixed shape."""
        whole = self.array.buffer.view if self.array else None
        shape, lengths = (whole.shape, whole.lengths) if whole else (self.shape, self.lengths)
        strides = whole.strides if whole else self.strides
        if strides is None or not any(lengths):
            return not any(lengths)
        # A length decides the strides of the axes outside it.
        moving = [axis for axis, size in enumerate(shape) if size > 1]
        if self.array:
            moving = [x.source for x in self.array.view.axes if x.size > 1 and x.source is not None]
        widest = max((strides[axis] for axis in moving), default=0)
        return all(stride >= widest for stride, x in zip(strides, lengths, strict=True) if x)

    @property
    def is_packed(self) -> bool:
        """Whether it has no gaps at any run-time lengths. `strides` then only gives the order."""
        if not self.array:
            return True
        view, whole = self.array.view, self.array.buffer.view
        if self.array.part or view.frame != whole.frame or whole.strides is None:
            return False
        # It must have the innermost axes whole, and may have any range of the next one.
        own = {axis.source: axis for axis in view.axes if axis.source is not None}
        order = memory_order(whole.strides)[len(whole.axes) - len(own) :]
        if set(order) != set(own) or any(axis.step != 1 for axis in own.values()):
            return False
        return all(own[source] == whole.axes[source] for source in order[1:])

    def size(self, t: Trace) -> Index:
        """How many real elements it has."""
        sizes = self.sizes
        if self.mask:
            sizes[: len(self.mask.shape)] = [self.selected(t)]
        return reduce(t.ints.multiply, sizes or [1])

    def sliced(self, t: Trace, axis: int, start: int, size: int) -> ArrayData:
        """`size` elements along an axis of fixed length. Neither int counts from the end."""
        assert axis >= 0 and 0 <= start <= self.shape[axis] - size
        return self._replace(symbol=t.g.slice_axis(self.symbol, axis, start, size))

    def astype(self, t: Trace, dtype: DType, *, checked: bool = False) -> ArrayData:
        """The data in another dtype, cast as by `convert`."""
        if dtype == self.dtype:
            return self._replace(weak=None)
        strides = self.strides and dense_strides(
            self.shape, dtype.itemsize, memory_order(self.strides)
        )
        symbol = convert(t, self, dtype, checked=checked)
        return ArrayData(symbol, strides, self.lengths, self.mask)

    def flattened(self, t: Trace) -> ArrayData:
        """The elements as a vector, in C order. Only the first axis may be ragged."""
        data = self.packed(t)
        if any(data.lengths[1:]):
            raise varying_shape(
                "the rows of an array have a length known only at run time",
                "keep the length fixed, as with `np.where(mask, x, 0)`",
            )
        size = data.size(t)
        return ArrayData.dense(t.g.flatten(data.symbol), (None if isinstance(size, int) else size,))

    def selected(self, t: Trace) -> Symbol:
        """How many elements the mask picks."""
        assert self.mask
        return masks.count(t, self.mask)

    def packed(self, t: Trace) -> ArrayData:
        """The data with what its mask picks moved together, along a first axis that is ragged."""
        if not self.mask:
            return self
        g, rest = t.g, self.shape[len(self.mask.shape) :]
        rows, length = masks.positions(t, self.mask)
        if not (rows.type.size and self.symbol.type.size):
            x = g.zeros(TensorType(self.dtype, (*rows.shape, *rest)))
        elif length and not rest:
            x = masks.compressed(g, self.symbol, self.mask)
        else:
            x = g.op("Gather", g.reshape(self.symbol, (self.mask.type.size, *rest)), rows)
        return ArrayData.dense(x, (length, *(None for _ in rest)))

    @property
    def sizes(self) -> list[Index]:
        """The length of each axis of the tensor, which may be known only at run time."""
        return [length or size for size, length in zip(self.shape, self.lengths, strict=True)]

    def lanes(self, t: Trace) -> Condition:
        """A mask that is true for the real elements, and false for padding."""
        if self.mask:
            padding = (1,) * (len(self.shape) - len(self.mask.shape))
            return t.g.reshape(self.mask, self.mask.shape + padding)
        return windows.valid_lanes(t.g, self.shape, self.lengths)


@contextmanager
def would_raise_on(*errors: type[Exception]) -> Iterator[None]:
    """Refuse the call if the block, which tries it out at trace time, raises one of these."""
    try:
        yield
    except errors as error:
        raise would_raise(error) from None


def is_host(value: object, *types: type) -> TypeGuard[HostValue]:
    """Whether this is an object from before the launch, of exactly one of these types."""
    return isinstance(value, HostValue) and type(value.sample) in types


def literal(t: Trace, number: complex) -> ArrayData:
    """A Python number as an operand. As in NumPy, it adapts to the other operands' dtype."""
    return data_of(t, HostValue(number))


def read(t: Trace, array: ArrayValue) -> Symbol:
    """The array's current elements."""
    symbol = windows.read(t.ints, paging.resident_view(t, array), t.contents(array.buffer))
    return t.g.op(array.part.title(), symbol) if array.part else symbol


def data_of(t: Trace, value: Value) -> ArrayData:
    """The data of an array, a number or a nested sequence.

    It may be masked or of varying length, so code that mixes elements must heed `mask` and
    `lengths`, or use `fixed_data`.
    """
    if isinstance(value, ArrayValue):
        return ArrayData(read(t, value), value.view.strides, value.view.lengths, array=value)
    if kind := number_kind(value):
        weak = kind if kind in (int, float, complex) else None
        return ArrayData(t.number(value), (), (), weak=weak)
    if isinstance(value, Selection):
        return ArrayData.dense(value.symbol)._replace(mask=value.mask)
    if (result := protocols.apply(t, "array", value)) is not NotImplemented:
        return cast(ArrayData, result)
    if isinstance(value, Rows):
        return _rows(t, value)
    if isinstance(value, Gated):
        return _merged(t, [(c, data_of(t, option).packed(t)) for c, option in value.options])
    if is_host(value, list, tuple, range) and (item_type := lists.item_type(t, value)):
        return ArrayData.dense(lists.items(t, value, item_type, 0, len(value.sample)))
    if is_host(value, list) and len(value.sample) > MAX_LIST_ITEMS:
        t.heap.keep_in_table(value)
    return _stacked(t, items_of(t, value))


def _rows(t: Trace, rows: Rows) -> ArrayData:
    """The data of `np.array(rows)`."""
    x, count = rows.symbol, rows.count
    if any(t.contents(buffer) is not contents for buffer, contents in rows.shown):
        raise aliasing(
            "an array may have changed since it became an item of a list",
            "put a `.copy()` of it in the list",
        )
    if x.shape[1:] or x.dtype != FLOAT:  # An empty list gives a vector of floats.
        t.deopt_if(t.ints.less(count, 1))
    return ArrayData.dense(
        x, (None if isinstance(count, int) else count, *(None for _ in x.shape[1:]))
    )


def _merged(t: Trace, options: Sequence[tuple[Condition, ArrayData]]) -> ArrayData:
    """The data of the option whose condition holds."""
    first, every = options[0][1], [data for _, data in options]
    is_ragged = any(length for data in every for length in data.lengths)
    types = {(data.dtype, len(data.shape) if is_ragged else data.shape) for data in every}
    if len(types) > 1:
        raise unsupported_type(
            "the type of a value depends on the branch taken",
            "give it the same type in every branch",
        )
    if not is_ragged:
        symbol = paths.select(t, [(condition, data.symbol) for condition, data in options])
        alike = all(data.strides == first.strides for data in every)
        return ArrayData(symbol, first.strides if alike else None, first.lengths)
    if not all(x.is_packed and x.strides == ArrayData.dense(x.symbol).strides for x in every):
        raise varying_shape(
            "the length and the layout of an array depend on the branch taken",
            "give it the same shape in every branch",
        )
    shape = [max(sizes) for sizes in zip(*(data.shape for data in every), strict=True)]
    symbol = paths.select(t, [(c, t.g.resized(data.symbol, shape)) for c, data in options])
    sizes = (
        paths.select(t, [(c, t.g.symbol(data.sizes[axis])) for c, data in options])
        for axis in range(len(shape))
    )
    return ArrayData.dense(symbol, tuple(x if x.constant is None else None for x in sizes))


def fixed_data(t: Trace, value: Value) -> ArrayData:
    """The data of `np.asarray(value)`. It is refused unless its shape is fixed."""
    data = data_of(t, value)
    if data.mask or any(data.lengths):
        raise varying_shape(
            "the length of an array here is known only at run time",
            "keep the length fixed, as with `np.where(mask, x, 0)`",
        )
    return data._replace(weak=None)


def _stacked(t: Trace, items: Sequence[Value]) -> ArrayData:
    """The data of `np.array(items)`."""
    if not items:
        return ArrayData.dense(t.g.zeros(TensorType(FLOAT, (0,))))
    flat = [option for item in items for _, option in options_of(item)]
    if all(number_kind(option) for option in flat):
        # An int that may be a float is a float, if another item certainly is.
        kinds = [[STORAGE[number_kind(o) or int] for _, o in options_of(item)] for item in items]
        dtype = np.result_type(*(kind for item in kinds for kind in item))
        if any(set(item) == {dtype} for item in kinds):
            rows = [number_as(t, item, dtype) for item in items]
            return ArrayData.dense(joined(t, rows))
    symbols = [fixed_data(t, item).symbol for item in items]
    if len({x.shape for x in symbols}) > 1:
        raise would_raise("the items differ in shape")
    dtype = np.result_type(*(x.dtype for x in symbols))
    return ArrayData.dense(joined(t, [t.g.cast(x, dtype) for x in symbols]))


def joined(t: Trace, rows: Sequence[Symbol]) -> Symbol:
    """Stack tensors of one type along a new first axis."""
    if all(row.constant is not None for row in rows):
        return t.g.const([row.constant for row in rows], rows[0].dtype)
    return t.g.concatenate([t.g.reshape(row, (1, *row.shape)) for row in rows], 0)


def number_as(t: Trace, value: Value, dtype: DType) -> Symbol:
    """The tensor of a number, or of gated numbers, in a dtype that holds it."""
    return paths.select(t, [(c, t.g.cast(t.number(x), dtype)) for c, x in options_of(value)])


def items_of(t: Trace, value: Value) -> tuple[Value, ...]:
    """The items of a tuple or of a short list."""
    if isinstance(value, TupleValue):
        return value.items
    if (result := protocols.apply(t, "items", value)) is not NotImplemented:
        return cast(tuple[Value, ...], result)
    if is_host(value, list):
        if len(value.sample) <= MAX_LIST_ITEMS:
            t.heap.use_list(value, "length")
            count = t.guards.pin(t.guards.read(len, value))
            return tuple(paths.load(t, list_slot(t, value, i)) for i in range(count))
    elif is_host(value, tuple) and value.variable is None:
        return tuple(map(HostValue, value.sample))
    raise unsupported_type(
        f"{describe(value)} is used as an array or a short sequence",
        "convert it with `np.asarray` before the loop"
        if hasattr(type(getattr(value, "sample", None)), "__array__")
        else "work with numbers in its place, such as positions in a list",
    )


def list_slot(t: Trace, holder: HostValue, position: int) -> Slot:
    """The slot of one item of a list from before the launch."""
    t.heap.use_list(holder, "item")
    return t.heap.slot("item", holder, position)


def is_sequence(value: Value) -> bool:
    """Whether the value is a tuple or a list."""
    if isinstance(value, Compound):
        return value.kind in (list, tuple)
    return isinstance(value, TupleValue | Rows) or is_host(value, list, tuple)


def is_list(value: Value) -> bool:
    is_made = isinstance(value, TupleValue | Rows | Compound) and value.kind is list
    return is_made or is_host(value, list)


def one_or_many(t: Trace, value: Value) -> tuple[Value, ...]:
    """The items of an argument that may be a sequence or a single item, such as a shape."""
    return items_of(t, value) if is_sequence(value) else (value,)


def as_array(t: Trace, value: Value) -> ArrayValue:
    """The value of `np.asarray(value)`: the array itself, or a new one."""
    if isinstance(value, ArrayValue):
        return value
    if isinstance(value, Selection):
        pack_from_the_start(t, value)
    data = data_of(t, value) if is_list(value) else fixed_data(t, value)
    return t.new_array(data.symbol, data.strides, data.lengths)


def pack_from_the_start(t: Trace, selection: Selection) -> NoReturn:
    """Trace again with a real array in place of the selection, which all its aliases then share."""
    if selection.origin in t.hints.packed:
        raise varying_shape(
            "the length of an array here is known only at run time",
            "keep the length fixed, as with `np.where(mask, x, 0)`",
        )
    t.hints.packed.add(selection.origin)
    raise Restart


def value_of(t: Trace, data: ArrayData) -> Value:
    """A new array, or the NumPy scalar that functions return in place of one with no axes."""
    if data.mask and t.g.location not in t.hints.packed:
        return Selection(data.symbol, data.mask, t.g.location)
    data = data.packed(t)
    if not data.shape:
        return t.scalar(data.symbol, data.dtype.type)
    return t.new_array(data.symbol, data.strides, data.lengths)


def array_of(t: Trace, data: ArrayData) -> Value:
    """A new array, even if it has no axes."""
    return value_of(t, data) if data.shape else t.new_array(data.symbol, ())


def is_integer(value: Value | ArrayData) -> bool:
    """Whether this is a single Python or NumPy integer, and no bool, on every path."""
    if isinstance(value, ArrayData):
        return False
    kinds = [number_kind(option) for _, option in options_of(value)]
    return all(kind and STORAGE[kind].kind in "iu" for kind in kinds)


def index_of(t: Trace, value: Value) -> Index:
    """An integer argument that may vary at run time: an int, or an int64 tensor."""
    if not is_integer(value):
        raise unsupported_type(f"{describe(value)} is used as an integer", "convert it with `int`")
    symbol = number_as(t, value, INT)
    if any(number_kind(option) is np.uint64 for _, option in options_of(value)):
        t.deopt_if(t.ints.less(symbol, 0))
    return t.ints.index(symbol)


def static(t: Trace, value: Value) -> Any:
    """The Python object behind a value. A guard demands the same of every launch."""
    if isinstance(value, SliceValue):
        return slice(static(t, value.start), static(t, value.stop), static(t, value.step))
    if is_sequence(value):
        items = [static(t, item) for item in items_of(t, value)]
        return items if is_list(value) else tuple(items)
    if is_host(value, *STORAGE, str, range):
        return t.guards.pin(value)
    if isinstance(value, HostValue):
        if is_host(value, type, NoneType, EllipsisType) or isinstance(value.sample, np.dtype):
            return t.guards.require_identity(value).sample
    elif isinstance(value, Scalar | Gated | ArrayValue):
        raise varying_shape(
            "a size, an axis or an option is known only at run time",
            "use one that stays the same throughout the loop",
        )
    raise unsupported_type(
        f"{describe(value)} is used as an option",
        "give the option as a plain number, string or tuple",
    )


def static_bool(t: Trace, value: Value) -> bool:
    if type(flag := static(t, value)) is not bool:
        raise unsupported_type(f"{describe(value)} is used as a flag", "give `True` or `False`")
    return flag


def static_int(t: Trace, value: Value) -> int:
    number = static(t, value)
    if not isinstance(number, int | np.integer) or isinstance(number, bool):
        raise unsupported_type(f"{describe(value)} is used as an integer", "convert it with `int`")
    return operator.index(number)


def static_ints(t: Trace, value: Value) -> tuple[int, ...]:
    """One static int or a sequence of them, as a tuple."""
    return tuple(static_int(t, x) for x in one_or_many(t, value))


def static_dtype(t: Trace, value: Value, default: DType = FLOAT) -> DType:
    """A static `dtype` argument, or `default` if that is None."""
    name = static(t, value)
    if name is None:
        return default
    if isinstance(name, str | np.dtype) or name in tuple(STORAGE):
        with would_raise_on(TypeError):
            if is_supported(dtype := np.dtype(name)):
                return cast(DType, dtype)
    raise unsupported_type(
        f"the dtype {name!r} is not compiled",
        "use a dtype of bools, ints, floats or complex numbers",
    )


def static_axis(t: Trace, value: Value, rank: int) -> int:
    """A static axis of an array of this rank, counted from the front."""
    axis = static_int(t, value)
    if not -rank <= axis < rank:
        raise would_raise(f"there is no axis {axis}")
    return axis % rank


def static_axes(t: Trace, value: Value, rank: int) -> tuple[int, ...]:
    """One static axis or a tuple of distinct ones, counted from the front."""
    listed = value.items if isinstance(value, TupleValue) and value.kind is tuple else (value,)
    axes = tuple(static_axis(t, axis, rank) for axis in listed)
    if len(set(axes)) < len(axes):
        raise would_raise("an axis is repeated")
    return axes


def listed_axes(t: Trace, value: Value, rank: int) -> tuple[int, ...]:
    """As `static_axes`, for the functions that also take a list."""
    return static_axes(t, TupleValue(one_or_many(t, value)), rank)


def convert(t: Trace, data: ArrayData, dtype: DType, *, checked: bool = False) -> Symbol:
    """The elements in another dtype. With `checked`, as for a Python int, they must fit it."""
    x = data.symbol
    if x.dtype == dtype:
        return x
    if x.constant is not None and not x.shape and (folded := _folded(t, x.constant, dtype)):
        return folded
    if (checked or data.weak is int) and x.dtype.kind in "iu" and dtype.kind in "iu":
        source, target = np.iinfo(x.dtype), np.iinfo(dtype)
        low, high = max(source.min, target.min), min(source.max, target.max)
        less = t.ints.less if x.dtype == INT else partial(t.g.op, "Less")
        t.deopt_if(less(x, t.g.const(low, x.dtype)))
        t.deopt_if(less(t.g.const(high, x.dtype), x))
    if data.weak is int and dtype.kind in "fc":
        x = t.g.cast(x, FLOAT)
    if checked and x.shape and _may_round_twice(x.dtype, dtype):
        t.deopt_if(t.g.both(_may_be_long_integer(t, x), data.lanes(t)))
    if np.can_cast(x.dtype, dtype) or dtype == BOOL:
        return t.g.cast(x, dtype)
    return fp_checks.compute(t, "Cast", x, lanes=data.lanes(t), dtype=dtype)


def _may_round_twice(common: DType, target: DType) -> bool:
    """Whether a list's integers may reach the target otherwise than through its common dtype.

    NumPy converts each item alone. Only a Python int goes to a narrow float by way of a double.
    """
    if target.kind in "iu":
        return common == FLOAT
    return target.char in "efF" and common.char in "lLqQdD"


def _may_be_long_integer(t: Trace, x: Symbol) -> Condition:
    """Where the numbers are in the range of the 64-bit integers that a double may not hold."""
    g = t.g
    size = g.op("Absolute", g.op("Real", x) if x.dtype.kind == "c" else g.cast(x, FLOAT))
    is_long = g.op("GreaterEqual", size, g.const(2.0**53))
    return g.both(is_long, g.op("LessEqual", size, g.const(2.0**64)))


def _folded(t: Trace, constant: np.ndarray, dtype: DType) -> Symbol | None:
    """A scalar constant converted at trace time, or None if NumPy would warn or raise."""
    if constant.dtype.kind == "c" and dtype.kind != "c":
        return None
    try:
        with np.errstate(all="raise", under="ignore"):
            return t.g.const(np.array(constant.item(), dtype), dtype)
    except (ArithmeticError, ValueError):
        return None


def truth(t: Trace, value: Value) -> Condition:
    """The condition `bool(value)`."""
    if isinstance(value, Gated):
        truths = [(condition, truth(t, option)) for condition, option in value.options]
        if all(holds is truths[0][1] for _, holds in truths):
            return truths[0][1]
        return t.g.any_of(t.g.both(condition, holds) for condition, holds in truths)
    if (result := protocols.apply(t, "bool", value)) is not NotImplemented:
        return cast(Condition, result)
    if isinstance(value, TupleValue):
        return bool(value.items)
    if isinstance(value, Rows):
        return t.ints.less(0, value.count)
    if isinstance(value, HostValue):
        kind = type(value.sample)
        if kind is list:
            t.heap.use_list(value, "whole")
        if kind in (*STORAGE, str, NoneType, list, tuple, range):
            return t.g.condition(t.number(t.guards.compute(bool, value)))
    elif isinstance(value, Scalar | ArrayValue):
        x = fixed_data(t, value).symbol
        if x.type.size != 1:
            raise would_raise("the truth of an array is ambiguous")
        return t.g.condition(t.g.cast(t.g.reshape(x, ()), BOOL))
    raise unsupported_type(
        f"the truth of {describe(value)} is tested",
        "compare it with something, as in `x is not None`",
    )
