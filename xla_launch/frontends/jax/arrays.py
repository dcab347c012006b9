"""The lazy array. Its operators and array methods are added by `install`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache
from typing import Any

import jax

from xla_launch.frontends.jax import private
from xla_launch.frontends.jax.nodes import Node
from xla_launch.runtime.interruptions import hide_our_frames

_Base: Any = jax.Array
_READING_METHODS = (
    "array", "array_module", "bool", "buffer", "complex", "contains", "copy", "deepcopy", "dlpack",
    "dlpack_device", "float", "format", "index", "int", "iter", "len", "repr", "setitem", "str",
)  # fmt: skip


def _from_aval(name: str) -> property:
    return property(operator.attrgetter(f"_node.type.aval.{name}"))


def _known_while_pending(name: str, answer: Callable[[], Any]) -> property:
    return property(lambda x: answer() if x._node.array is None else getattr(x._node.array, name))


@cache
def _default_sharding() -> Any:
    return jax.sharding.SingleDeviceSharding(jax.local_devices()[0])


class LazyArray(_Base):
    __slots__ = ("__weakref__", "_node")
    __array_priority__ = 100
    __hash__ = None  # type: ignore[assignment]
    _node: Node

    aval = property(operator.attrgetter("_node.type.aval"))
    nbytes = property(operator.attrgetter("_node.type.nbytes"))
    shape, dtype, ndim, size, weak_type, itemsize = map(
        _from_aval, ("shape", "dtype", "ndim", "size", "weak_type", "dtype.itemsize")
    )
    sharding = _known_while_pending("sharding", _default_sharding)
    device = _known_while_pending("device", lambda: jax.local_devices()[0])
    devices = _known_while_pending("devices", lambda: lambda: _default_sharding().device_set)
    committed = _committed = _known_while_pending("committed", lambda: False)
    is_deleted = _known_while_pending("is_deleted", lambda: lambda: False)
    at = property(private.IndexHelper)

    def __len__(self) -> int:
        return int(self.shape[0]) if self.shape else len(self._node.read())

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """It unpickles as a plain array, also where we are not installed."""
        return operator.getitem, ((self._node.read(),), 0)

    def block_until_ready(self) -> LazyArray:
        self._node.computed().block_until_ready()
        return self


def concrete(value: Any) -> Any:
    """The value with plain arrays in place of lazy ones, also in plain containers."""
    kind = type(value)
    if kind is LazyArray:
        return value._node.read()
    if kind is tuple or kind is list:
        items = list(map(concrete, value))
        return value if all(map(operator.is_, items, value)) else kind(items)
    return value


def _reading_method(name: str) -> Callable[..., Any]:
    def method(self: LazyArray, *args: Any, **keywords: Any) -> Any:
        try:
            return getattr(self._node.read(), name)(*args, **keywords)
        except BaseException as error:
            hide_our_frames(error)
            raise

    return method


def _reading_attribute(name: str) -> property:
    return property(lambda self: getattr(self._node.read(), name))


def _forward_the_rest() -> None:
    for name in (f"__{name}__" for name in _READING_METHODS):
        if hasattr(private.ArrayImpl, name) and name not in vars(LazyArray):
            setattr(LazyArray, name, _reading_method(name))
    LazyArray.__array_namespace__ = private.ArrayImpl.__array_namespace__
    for name in {*dir(private.ArrayImpl), *dir(private.KeyArray), "_impl", "_base_array"}:
        if not name.startswith("__") and name not in vars(LazyArray):
            setattr(LazyArray, name, _reading_attribute(name))
    LazyArray.__cuda_array_interface__ = _reading_attribute("__cuda_array_interface__")


_forward_the_rest()
