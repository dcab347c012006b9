"""Operators over `lax`, so that a lowering reads as the formula that NumPy evaluates."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import Array

Operand: TypeAlias = "LaxExpr | float"


def _operator(primitive: str) -> Callable[[LaxExpr, Operand], LaxExpr]:
    return lambda self, other: self.apply(primitive, other)


class LaxExpr:
    """A JAX tracer or a NumPy constant, with operators that round as NumPy's do.

    Two that meet are scalars or have one shape. A number that meets one takes its dtype.
    """

    __slots__ = ("array", "xla")

    def __init__(self, xla: Lowering, array: Array) -> None:
        self.xla, self.array = xla, array

    @property
    def dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = self.array.dtype
        return dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def kind(self) -> str:
        return self.dtype.kind

    @property
    def is_known(self) -> bool:
        """Whether the value is a constant while JAX traces."""
        return isinstance(self.array, np.ndarray | np.generic)

    @property
    def constant(self) -> Any:
        """The value, if this is a scalar known while tracing."""
        return self.array.item() if self.is_known and not self.shape else None

    def like(self, value: Operand) -> LaxExpr:
        """`value` as an expression. A number takes this dtype."""
        if isinstance(value, LaxExpr):
            return value
        return LaxExpr(self.xla, np.array(value, self.dtype))

    def apply(self, primitive: str, *others: Operand) -> LaxExpr:
        """Call the `lax` function of this name, with no guard against XLA's rewrites."""
        operands = [self.like(other).array for other in others]
        return LaxExpr(self.xla, getattr(self.xla.lax, primitive)(self.array, *operands))

    __lt__, __le__, __gt__, __ge__ = map(_operator, ("lt", "le", "gt", "ge"))
    __and__, __or__ = _operator("bitwise_and"), _operator("bitwise_or")
    __xor__, __lshift__ = _operator("bitwise_xor"), _operator("shift_left")
    equals, differs = _operator("eq"), _operator("ne")

    def __add__(self, other: Operand) -> LaxExpr:
        return self.hiding_zero().apply("add", self.like(other).hiding_zero())

    def __sub__(self, other: Operand) -> LaxExpr:
        return self.apply("sub", self.like(other).hiding_zero())

    def __mul__(self, other: Operand) -> LaxExpr:
        product = self.apply("mul", other)
        return product.rounded() if self.kind == "f" else product

    def __truediv__(self, other: Operand) -> LaxExpr:
        divisor = self.like(other)
        if self.kind != "f" or divisor.is_known or (self.is_known and self.array.all()):
            return self.apply("div", divisor)
        # LLVM, as in jax 0.10, folds `0 / y` to zero where `y` cannot be NaN but may be zero.
        if self.xla.one is not None:
            return self.rounded().apply("div", divisor)
        # A select on the quotient would read the dividend twice, which splits XLA's fusions.
        scale = where(divisor.equals(0), divisor.like(math.inf), 1)
        return self.apply("mul", scale).apply("div", divisor)

    def __rshift__(self, count: Operand) -> LaxExpr:
        return self.apply(f"shift_right_{'arithmetic' if self.kind == 'i' else 'logical'}", count)

    def __neg__(self) -> LaxExpr:
        return self.apply("neg")

    def __abs__(self) -> LaxExpr:
        return self if self.kind in "bu" else self.apply("abs")

    def __invert__(self) -> LaxExpr:
        return self.apply("bitwise_not")

    def rounded(self) -> LaxExpr:
        """The same value, kept from fusing into a later add or folding as a constant."""
        return LaxExpr(self.xla, self.xla.rounded(self.array))

    def hiding_zero(self) -> LaxExpr:
        """The same value, but opaque if it is a constant zero.

        JAX drops the addition of a constant zero, although it turns -0.0 into 0.0.
        """
        if not self.is_known or self.kind not in "fc" or self.array.any():
            return self
        if self.kind == "c":
            parts = np.real(self.array), np.imag(self.array)
            return make_complex(*(LaxExpr(self.xla, x).hiding_zero() for x in parts))
        return self.apply("optimization_barrier") if self.xla.one is None else self.rounded()

    def astype(self, dtype: Any) -> LaxExpr:
        if self.dtype == dtype:
            return self
        if self.is_known:
            with np.errstate(all="ignore"):
                return LaxExpr(self.xla, self.array.astype(dtype))
        return LaxExpr(self.xla, self.xla.lax.convert_element_type(self.array, dtype))

    def view(self, dtype: Any) -> LaxExpr:
        """The same bits as another dtype."""
        return LaxExpr(self.xla, self.xla.lax.bitcast_convert_type(self.array, dtype))

    def broadcast(self, shape: tuple[int, ...]) -> LaxExpr:
        if self.shape == shape:
            return self
        axes = tuple(range(len(shape) - len(self.shape), len(shape)))
        return LaxExpr(self.xla, self.xla.lax.broadcast_in_dim(self.array, shape, axes))

    def reshape(self, *shape: int) -> LaxExpr:
        if self.shape == shape:
            return self
        return LaxExpr(self.xla, self.xla.lax.reshape(self.array, shape))

    def transpose(self, *axes: int) -> LaxExpr:
        return LaxExpr(self.xla, self.xla.lax.transpose(self.array, axes))

    def slice(self, axis: int, start: int, stop: int) -> LaxExpr:
        return LaxExpr(self.xla, self.xla.lax.slice_in_dim(self.array, start, stop, axis=axis))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bits(self) -> LaxExpr:
        """The same bits as a signed integer."""
        return self.view(np.dtype(f"i{self.dtype.itemsize}"))

    @property
    def parts(self) -> tuple[LaxExpr, LaxExpr]:
        """The real and imaginary parts."""
        return self.apply("real"), self.apply("imag")

    def is_nan(self) -> LaxExpr:
        return self.differs(self)

    def is_inf(self) -> LaxExpr:
        return abs(self).equals(np.inf)

    def is_finite(self) -> LaxExpr:
        if self.kind == "c":
            real, imag = self.parts
            return real.is_finite() & imag.is_finite()
        return abs(self) < np.inf

    def is_true(self) -> LaxExpr:
        return self if self.kind == "b" else self.differs(0)

    def with_sign_of(self, other: LaxExpr) -> LaxExpr:
        """This magnitude with the other's sign bit, as by `np.copysign`."""
        sign = other.bits & np.iinfo(f"i{self.dtype.itemsize}").min
        return (abs(self).bits | sign).view(self.dtype)


def where(condition: LaxExpr, x: Operand, y: Operand) -> LaxExpr:
    """`np.where`. At least one of `x` and `y` is an expression."""
    model = x if isinstance(x, LaxExpr) else y
    assert isinstance(model, LaxExpr)
    x, y = model.like(x), model.like(y)
    shape = condition.shape or x.shape or y.shape
    return condition.apply("select", x.broadcast(shape), y.broadcast(shape))


def make_complex(real: LaxExpr, imag: LaxExpr) -> LaxExpr:
    shape = real.shape or imag.shape
    return real.broadcast(shape).apply("complex", imag.broadcast(shape))
