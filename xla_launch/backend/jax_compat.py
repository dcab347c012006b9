"""What depends on JAX's version: the versions that we have tested, settings and private names.

jaxlib's private names are in `pjrt` and `cpu.client`. This module loads before the script, so it
imports neither NumPy nor JAX.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from typing import Any

# Any other version of JAX or jaxlib must pass `cpu.self_test` first.
TESTED_VERSIONS = ("0.10.", "0.11.", "0.12.")
_BACKENDS_MODULE = "jax._src.xla_bridge"
# Each is a thread-local override, so the script's own JAX code sees none of them.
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


@contextmanager
def our_settings(jax: Any) -> Iterator[None]:
    """Put this thread under the JAX settings that we compile with, whatever the script's are."""
    with ExitStack() as stack:
        for name, value in _OUR_SETTINGS.items():
            stack.enter_context(getattr(jax, name)(value))
        # Newer versions would turn a larger constant into an argument that only JAX knows of.
        stack.enter_context(jax._src.config.embedded_constants_max_bytes(sys.maxsize))
        yield


def lowering_thread_pool() -> Any:
    """Return MLIR's pool, whose threads start when JAX lowers several functions at once."""
    return getattr(sys.modules.get("jax._src.interpreters.mlir"), "global_thread_pool", None)


def jaxlib_version() -> str:
    from jaxlib.version import __version__

    return str(__version__)


@cache
def jax_version_file() -> str:
    """Return the text of JAX's `version.py`, without importing JAX."""
    from importlib.util import find_spec

    spec = find_spec("jax")
    assert spec and spec.origin
    with open(os.path.join(os.path.dirname(spec.origin), "version.py"), encoding="utf-8") as file:
        return file.read()


@cache
def untested_versions() -> str:
    """Name the installed versions that we have not tested, as in `jax 0.99.0`, or return ""."""
    versions = {"jaxlib": jaxlib_version()}
    with suppress(AssertionError, OSError, ValueError):  # The script may have mocked `jax`.
        found = re.search(r"""^_version = ["'](.+)["']""", jax_version_file(), re.MULTILINE)
        versions["jax"] = found[1] if found else "of unknown version"
    untested = [f"{name} {x}" for name, x in versions.items() if not x.startswith(TESTED_VERSIONS)]
    return " and ".join(sorted(untested))


def backends_are_running() -> bool:
    """Whether JAX has started its backends. Its own test would block while they are starting."""
    return bool(getattr(sys.modules.get(_BACKENDS_MODULE), "_backends", None))


def pickle_auto_layout_by_name() -> None:
    """Make `Layout.AUTO`, which JAX compares by identity, survive in a pickled executable."""
    import copyreg

    from jax._src.layout import Layout

    copyreg.pickle(type(Layout.AUTO), lambda _: (getattr, (Layout, "AUTO")))


@contextmanager
def no_logging() -> Iterator[None]:
    """Hide notices such as that of an unused GPU. XLA reads its level once, and keeps it."""
    import logging

    logger = logging.getLogger(_BACKENDS_MODULE)
    was_disabled, logger.disabled = logger.disabled, True
    try:
        with default_variable("TF_CPP_MIN_LOG_LEVEL", "3"):
            yield
    finally:
        logger.disabled = was_disabled


@contextmanager
def default_variable(name: str, value: str) -> Iterator[None]:
    """Set an environment variable for the length of the block, unless the user has."""
    is_ours = name not in os.environ
    if is_ours:
        os.environ[name] = value
    try:
        yield
    finally:
        if is_ours:
            os.environ.pop(name, None)
