"""Our own PJRT client for the CPU, which leaves the script's JAX backends for it to start.

XLA keeps one set of flags for the process, and parses `XLA_FLAGS` into it on first use. Our client
would be that first use, and what the script sets afterwards would be lost. So it starts under a
flag that makes XLA parse the variable at every use, until JAX makes a client of its own.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, wraps
from typing import Any

from xla_launch.backend.cpu.cores import affinity
from xla_launch.backend.device import Device
from xla_launch.backend.host_memory import keep_freed_memory
from xla_launch.backend.jax_compat import backends_are_running, no_logging
from xla_launch.native import _calls

# Returns the lock that keeps two clients from starting at once. A forked child has a new one.
GetLock = Callable[[], AbstractContextManager[Any]]


def make_cpu_device(threads: int, get_lock: GetLock) -> Device:
    """Make `cpu:0` on a new client, whose pools' threads inherit the caller's signal mask."""
    with no_logging():
        make_client = _client_factory(get_lock)
        flags = _c_variable("XLA_FLAGS", "--xla_flags_reset=true")
        pools = _c_variable("PJRT_NPROC", str(threads))
        with (
            get_lock(),
            nullcontext() if backends_are_running() else flags,
            pools if threads < len(affinity()) else nullcontext(),
        ):
            handle = make_client(asynchronous=False, num_devices=1).local_devices()[0]
    keep_freed_memory()
    _calls.forget_pools()
    return Device("cpu:0", handle.device_kind, handle)


@cache
def _client_factory(get_lock: GetLock) -> Callable[..., Any]:
    """Return jaxlib's `make_cpu_client`, and make JAX's own call of it fix the flags first."""
    from jaxlib import cpu_feature_guard

    cpu_feature_guard.check_cpu_features()
    from jaxlib import xla_client

    make_client: Callable[..., Any] = xla_client.make_cpu_client

    @wraps(make_client)
    def make_client_for_jax(*arguments: Any, **keywords: Any) -> Any:
        with get_lock():
            xla_client.make_cpu_client = make_client
            xla_client.CompileOptions()  # Making one is a use of the flags.
            with _c_variable("XLA_FLAGS", "--xla_flags_reset=false"):
                xla_client.CompileOptions()
            return make_client(*arguments, **keywords)

    if not backends_are_running():
        xla_client.make_cpu_client = make_client_for_jax
    return make_client


@contextmanager
def _c_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for C code only. `os.environ` stays the script's."""
    os.putenv(name, value)
    try:
        yield
    finally:
        if (original := os.environ.get(name)) is None:
            os.unsetenv(name)
        else:
            os.putenv(name, original)
