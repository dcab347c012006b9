"""Importing and starting JAX, once and quietly, and shielding our work from its settings."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from xla_launch.runtime import quiet
from xla_launch.runtime.background import BACKGROUND

_LOG_LEVEL = "TF_CPP_MIN_LOG_LEVEL"

# Each is a thread-local override, so the program's own JAX code sees none of them.
_OUR_SETTINGS = {
    "enable_x64": True,
    "default_matmul_precision": "highest",
    "numpy_dtype_promotion": "standard",
    "numpy_rank_promotion": "allow",
    "transfer_guard": "allow",
    "check_tracer_leaks": False,
    "debug_infs": False,
    "debug_nans": False,
    "disable_jit": False,
    "explain_cache_misses": False,
    "log_compiles": False,
    "no_tracing": False,
}


class JaxStartup:
    def __init__(self) -> None:
        self._jax: Any = None
        self.error: Exception | None = None

    @property
    def started(self) -> bool:
        return self._jax is not None

    def start(self) -> Any:
        """The `jax` module, with its backends running. A failure is final."""
        if self.error is not None:
            raise self.error.with_traceback(None)
        if self._jax is None:
            try:
                self._jax = _start_jax()
            except Exception as error:
                self.error = error
                raise
        return self._jax


JAX = JaxStartup()


def program_has_imported_jax() -> bool:
    spec = getattr(sys.modules.get("jax"), "__spec__", None)
    return spec is not None and not getattr(spec, "_initializing", False)


@contextmanager
def our_settings(jax: Any) -> Iterator[None]:
    with ExitStack() as stack:
        for name, value in _OUR_SETTINGS.items():
            stack.enter_context(getattr(jax, name)(value))
        # Newer versions would turn a larger constant into an argument that only JAX knows of.
        stack.enter_context(jax._src.config.embedded_constants_max_bytes(sys.maxsize))
        yield


def _start_jax() -> Any:
    bridge = sys.modules.get("jax._src.xla_bridge")
    threads_are_ours = bridge is None or not bridge.backends_are_initialized()
    if threads_are_ours:
        quiet.hide_jax_fork_warning()
    with no_logging():
        import jax

        BACKGROUND.exit_before_jax()
        clients = {jax.devices()[0].client}
        with suppress(RuntimeError):  # `JAX_PLATFORMS` may leave the CPU out.
            clients.add(jax.devices("cpu")[0].client)
    keep_in_forked_children(clients)
    if threads_are_ours:
        # Again at each fork, ahead of JAX's hook: the program may have changed its filters.
        os.register_at_fork(before=quiet.hide_jax_fork_warning)
    return jax


def keep_in_forked_children(clients: set[Any]) -> None:
    """A client's destructor joins its threads. In a forked child, that hangs or crashes at exit."""
    os.register_at_fork(after_in_child=partial(_never_destroy, clients))


def _never_destroy(clients: set[Any]) -> None:
    import ctypes

    ctypes.pythonapi.Py_IncRef(ctypes.py_object(clients))


@contextmanager
def no_logging() -> Iterator[None]:
    """Hide notices such as that of an unused GPU. XLA reads its level once, and keeps it."""
    import logging

    logger = logging.getLogger("jax._src.xla_bridge")
    was_disabled, logger.disabled = logger.disabled, True
    level_is_ours = _LOG_LEVEL not in os.environ
    if level_is_ours:
        os.environ[_LOG_LEVEL] = "3"
    try:
        yield
    finally:
        logger.disabled = was_disabled
        if level_is_ours:
            os.environ.pop(_LOG_LEVEL, None)
