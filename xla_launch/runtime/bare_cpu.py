"""Loading and running CPU executables with jaxlib alone, which imports ten times faster than JAX.

These names are private to jaxlib, so `helper.TESTED_JAXLIB` lists the versions that may use them.
Results are read through the buffer protocol: every other way makes jaxlib import JAX.
"""

from __future__ import annotations

import pickle
from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from xla_launch.graph import TensorType
from xla_launch.ops.registry import Array
from xla_launch.runtime.startup import keep_in_forked_children, no_logging


class _Aval(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    weak_type: bool = False


class BareCode:
    def __init__(
        self, data: bytes, inputs: Sequence[TensorType], outputs: Sequence[TensorType]
    ) -> None:
        jaxlib, client, self._sharding = _start()
        code, used = pickle.loads(data)
        if b"lapack_" in code:
            _bind_lapack()
        self._devices = client.local_devices()[:1]
        self._loaded = client.deserialize_executable(
            code, jaxlib.DeviceList(tuple(self._devices)), None
        )
        self._put, self._avals = jaxlib.batched_device_put, [(i, _Aval(*inputs[i])) for i in used]
        self._release_arguments, self._placed = jaxlib.collect_garbage, jaxlib.ArrayImpl
        handler = jaxlib.array_result_handler
        # Where there are checks, JAX supplies them.
        unchecked = {"_skip_checks": True} if "_skip_checks" in handler.__doc__ else {}
        self._handlers = [handler(_Aval(*x), self._sharding, True, **unchecked) for x in outputs]

    def put(self, value: Array) -> Array:
        aval = _Aval(value.dtype, value.shape)
        return self._put(aval, self._sharding, [value], self._devices, enable_x64=True)

    def __call__(self, buffers: Sequence[Array]) -> list[np.ndarray]:
        put, sharding, devices, placed = self._put, self._sharding, self._devices, self._placed
        arrays = [
            x
            if type(x := buffers[i]) is placed
            else put(aval, sharding, [x], devices, enable_x64=True)
            for i, aval in self._avals
        ]
        results = self._loaded.execute_sharded(arrays).consume_with_handlers(self._handlers)
        found = [np.asarray(memoryview(result)) for result in results]
        # jaxlib reads an aligned argument in place, and would hold it until its next call.
        del arrays
        self._release_arguments()
        return found


@cache
def _start() -> tuple[Any, Any, Any]:
    with no_logging():
        from jaxlib import cpu_feature_guard

        cpu_feature_guard.check_cpu_features()
        from jaxlib import _jax, xla_client

        client: Any = xla_client.make_cpu_client(asynchronous=False)
    keep_in_forked_children({client})
    devices = client.local_devices()[:1]
    sharding = _jax.GSPMDSharding(tuple(devices), xla_client.HloSharding.replicate())
    return _jax, client, sharding


@cache
def _bind_lapack() -> None:
    """JAX does this as it lowers a call to LAPACK. An unbound call crashes."""
    from jaxlib import lapack, xla_client

    for name, target, api_version in lapack.registrations()["cpu"]:
        xla_client.register_custom_call_target(name, target, "cpu", api_version)
    lapack.prepare_lapack_call("potrf_ffi", np.dtype(np.float64))  # type: ignore[no-untyped-call]
