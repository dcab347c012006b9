"""Strided views: which elements of a buffer an array shows, and NumPy's layout for them.

The graph has no strides. They are tracked here only so that the script gets back arrays in the
memory order that NumPy would have given them.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.remaps import Remap
from xla_launch.ops.builder import Symbol

# In bytes, as NumPy has them. None when it cannot be told which order NumPy would choose.
Strides: TypeAlias = tuple[int, ...] | None
# For each axis, its length at run time if it is ragged, and otherwise None.
Lengths: TypeAlias = tuple[Symbol | None, ...]


class Axis(NamedTuple):
    """One axis of a view. It runs along dimension `source` of the frame, or None for a new axis.

    A ragged axis has a `length` that is known only at run time, and `size` is its upper bound.
    """

    source: int | None
    size: int
    step: int = 1
    length: Symbol | None = None


@dataclass(frozen=True)
class View:
    """A strided window on a buffer.

    `frame` is the shape in which the window is taken: that of the buffer, or of the view `base`,
    after any reshape. `starts` has the index of the first element in each dimension of the frame.
    `is_owner` marks the array that owns the buffer, as opposed to a view of all of it.
    With a `remap`, the frame is that read-only view of `base`.
    """

    frame: tuple[int, ...]
    starts: tuple[Index, ...]
    axes: tuple[Axis, ...]
    strides: Strides
    base: View | None = None
    is_owner: bool = False
    remap: Remap | None = None

    @classmethod
    def whole(cls, shape: tuple[int, ...], strides: Strides, lengths: Lengths = ()) -> View:
        """Make the view of an array that owns its buffer."""
        lengths = lengths or (None,) * len(shape)
        axes = tuple(Axis(i, size, 1, lengths[i]) for i, size in enumerate(shape))
        return cls(shape, (0,) * len(shape), axes, strides, is_owner=True)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(axis.size for axis in self.axes)

    @property
    def lengths(self) -> Lengths:
        return tuple(axis.length for axis in self.axes)

    @property
    def is_ragged(self) -> bool:
        return any(self.lengths)

    @property
    def is_read_only(self) -> bool:
        return bool(self.remap or (self.base and self.base.is_read_only))

    def permuted(self, order: Sequence[int]) -> View:
        strides = self.strides and tuple(self.strides[i] for i in order)
        axes = tuple(self.axes[i] for i in order)
        return replace(self, axes=axes, strides=strides, is_owner=False)

    def reshaped(self, shape: tuple[int, ...], strides: Strides) -> View:
        base = None if self.is_owner else self
        return replace(View.whole(shape, strides), base=base, is_owner=False)

    def symbols(self) -> Iterator[Symbol]:
        """Yield the starts and lengths that are known only at run time."""
        yield from (x for x in (*self.starts, *self.lengths) if isinstance(x, Symbol))
        if self.base:
            yield from self.base.symbols()

    def with_symbols(self, change: Callable[[Symbol], Symbol]) -> View:
        """Return a copy in which `change` has replaced each of those symbols."""
        starts = tuple(x if isinstance(x, int) else change(x) for x in self.starts)
        axes = tuple(x._replace(length=x.length and change(x.length)) for x in self.axes)
        base = self.base and self.base.with_symbols(change)
        return replace(self, starts=starts, axes=axes, base=base)

    def of(self, owner: np.ndarray, number: Callable[[Symbol], int]) -> np.ndarray:
        """Take this view of a real array. `number` gives each symbol's value in the launch."""
        if self.is_owner:
            return owner
        array = self.base.of(owner, number) if self.base else owner
        if self.remap:
            array = self.remap.of(array)
        # A ragged array is smaller than its frame, and is never reshaped.
        if array.shape != self.frame and array.size == math.prod(self.frame):
            array = array.reshape(self.frame)
        index: list[Any] = [x if isinstance(x, int) else number(x) for x in self.starts]
        sources = [axis.source for axis in self.axes if axis.source is not None]
        for source, size, step, length in self.axes:
            count = number(length) if length else size
            if source is not None:
                stop = index[source] + count * step
                window = slice(index[source], stop if stop >= 0 else None, step)
                index[source] = window if count else slice(0, 0)
        array = array[*index, ...].transpose([sorted(sources).index(source) for source in sources])
        return array[*(None if axis.source is None else slice(None) for axis in self.axes), ...]


def dense_strides(
    shape: Sequence[int], itemsize: int, order: Sequence[int] | None = None
) -> Strides:
    """Return the strides of a new array. `order` lists its axes from outermost to innermost."""
    strides = [0] * len(shape)
    for axis in reversed(range(len(shape)) if order is None else order):
        strides[axis] = itemsize
        itemsize *= max(shape[axis], 1)
    return tuple(strides)


def memory_order(strides: Sequence[int]) -> list[int]:
    """Return the axes from outermost to innermost in memory."""
    return sorted(range(len(strides)), key=lambda axis: -abs(strides[axis]))


def is_row_major(shape: Sequence[int], strides: Strides) -> bool:
    """Whether the axes that are longer than one are in C order, with or without gaps."""
    if strides is None:
        return sum(size > 1 for size in shape) <= 1
    steps = [abs(stride) for size, stride in zip(shape, strides, strict=True) if size > 1]
    return steps == sorted(steps, reverse=True)


def layout_sample(shape: Sequence[int], strides: tuple[int, ...], dtype: Any = float) -> np.ndarray:
    """Make a tiny array in the same memory order, to ask NumPy what order a result would have."""
    small, order = [min(size, 2) for size in shape], memory_order(strides)
    array = np.ones([small[axis] for axis in order], dtype).transpose(np.argsort(order))
    return np.broadcast_to(array[*(slice(None if s else 1) for s in strides), ...], small)


def unbacked_array(
    shape: Sequence[int], strides: tuple[int, ...], dtype: np.dtype[Any]
) -> np.ndarray:
    """Make an array with this layout and no memory behind it. Never touch its elements."""
    return np.lib.stride_tricks.as_strided(np.empty(1, dtype), shape, strides, writeable=False)
