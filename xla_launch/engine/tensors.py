"""What ops take and give, and the places where ops can be applied."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from xla_launch.graph import Attribute, GraphError
from xla_launch.ops.tensorflow.dtypes import DType, name_of
from xla_launch.ops.tensorflow.indexing import MASKS


class Target(Protocol):
    """A graph builder, a context or a parallel device."""

    def constant(self, value: Any, dtype: Any = None) -> Tensor: ...

    def emit(
        self, op: str, inputs: Sequence[Tensor], attrs: Mapping[str, Attribute], name: str | None
    ) -> list[Tensor] | str:
        """The op's results, or the name of a node that has none."""


def _apply(op: str, *inputs: Any, **attrs: Any) -> Tensor:
    from xla_launch.engine.dispatch import apply

    return apply(op, *inputs, **attrs)  # type: ignore[no-any-return]


def _binary(op: str) -> tuple[Callable[[Any, Any], Tensor], Callable[[Any, Any], Tensor]]:
    return lambda self, other: _apply(op, self, other), lambda self, other: _apply(op, other, self)


class Operand:
    """`==` is identity, so that tensors can be keys. `ops.Equal` compares values."""

    dtype: DType
    # With this, `array + tensor` is left to the tensor.
    __array_ufunc__ = None

    def as_tensor(self) -> Tensor:
        raise NotImplementedError

    __add__, __radd__ = _binary("AddV2")
    __sub__, __rsub__ = _binary("Sub")
    __mul__, __rmul__ = _binary("Mul")
    __truediv__, __rtruediv__ = _binary("RealDiv")
    __floordiv__, __rfloordiv__ = _binary("FloorDiv")
    __mod__, __rmod__ = _binary("FloorMod")
    __pow__, __rpow__ = _binary("Pow")
    __matmul__, __rmatmul__ = _binary("BatchMatMulV2")
    __and__, __rand__ = _binary("LogicalAnd")
    __or__, __ror__ = _binary("LogicalOr")
    __lt__, __gt__ = _binary("Less")
    __le__, __ge__ = _binary("LessEqual")

    def __neg__(self) -> Tensor:
        return _apply("Neg", self)

    def __abs__(self) -> Tensor:
        return _apply("Abs", self)

    def __invert__(self) -> Tensor:
        return _apply("LogicalNot", self)

    def __getitem__(self, index: Any) -> Tensor:
        masks, bounds = dict.fromkeys(MASKS, 0), list[tuple[Any, Any, Any]]()
        for bit, item in enumerate(index if type(index) is tuple else (index,)):
            if isinstance(item, slice):
                masks["begin_mask"] |= (item.start is None) << bit
                masks["end_mask"] |= (item.stop is None) << bit
                parts = zip((item.start, item.stop, item.step), (0, 0, 1), strict=True)
                start, stop, step = (default if x is None else _index(x) for x, default in parts)
                bounds.append((start, stop, step))
            elif item is None or item is ...:
                masks["new_axis_mask" if item is None else "ellipsis_mask"] |= 1 << bit
                bounds.append((0, 0, 1))
            else:
                masks["shrink_axis_mask"] |= 1 << bit
                bounds.append((item := _index(item), item + 1, 1))
        if not bounds:
            return self.as_tensor()
        return _apply("StridedSlice", self, *map(list, zip(*bounds, strict=True)), **masks)

    def __iter__(self) -> Any:
        raise TypeError("a tensor cannot be iterated over; use ops.Unpack")

    def __bool__(self) -> bool:
        return bool(self.numpy())

    def __float__(self) -> float:
        return float(self.numpy())

    def __int__(self) -> int:
        return int(self.numpy())

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.numpy(), dtype)

    def numpy(self) -> np.ndarray:
        """A copy of the value. Only eager tensors have one."""
        return self.as_tensor().numpy()


def _index(item: Any) -> Any:
    if isinstance(item, bool) or not isinstance(item, Operand | int | np.integer):
        raise GraphError(f"a {type(item).__name__} is no index of a tensor; use ops.GatherV2")
    return item if isinstance(item, Operand) else operator.index(item)


class Tensor(Operand):
    """An op's result: a value, a place in a graph, or a value on each of several devices."""

    # Where an op on tensors of several kinds goes. The highest wins.
    precedence = 0

    def __init__(self, target: Target, dtype: DType) -> None:
        self.target, self.dtype = target, dtype

    def as_tensor(self) -> Tensor:
        return self

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {name_of(self.dtype)}>"
