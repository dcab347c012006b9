"""Executables in the disk cache, under keys that name everything their code depends on."""

from __future__ import annotations

import inspect
import os
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_launch.graph import Function, Library
from xla_launch.ops.registry import Op, lookup
from xla_launch.runtime.disk_cache import DiskCache
from xla_launch.runtime.executable import Executable
from xla_launch.runtime.provenance import digest_files, machine, our_build

if TYPE_CHECKING:
    from xla_launch.metrics.recorder import Recorder
    from xla_launch.runtime.codegen import Source
    from xla_launch.runtime.devices import Device
    from xla_launch.settings import Settings


class ExecutableStore:
    """Whatever goes wrong here costs a compilation, and nothing more."""

    def __init__(self, settings: Settings, recorder: Recorder) -> None:
        self._disk, self._recorder = DiskCache(settings, recorder), recorder

    def load(self, jax: Any, source: Source, device: Device) -> tuple[Executable, int] | None:
        """The executable and its size in bytes."""
        if not self._disk.enabled:
            return None
        found = None
        with suppress(Exception):
            if (data := self._disk.get(_key(jax, source, device))) is not None:
                found = Executable.load(jax, data, device), len(data)
        self._recorder.cache_request("disk", found is not None)
        return found

    def save(self, jax: Any, source: Source, device: Device, executable: Executable) -> int:
        """Returns the size in bytes, or 0 for an executable that cannot be serialised."""
        data = b""
        with suppress(Exception):
            data = executable.serialize()
            # One that came out of JAX's own cache may serialise without its machine code.
            if self._disk.enabled and not jax.config.jax_compilation_cache_dir:
                self._disk.put(_key(jax, source, device), data)
        return len(data)


def _key(jax: Any, source: Source, device: Device) -> str:
    from jaxlib.version import __version__ as jaxlib_version

    versions = (jax.__version__, jaxlib_version, device.handle.client.platform_version)
    flags = [os.environ.get(name) for name in ("XLA_FLAGS", "LIBTPU_INIT_ARGS")]
    ours = (our_build("graph", "ops", "runtime"), np.__version__, _ops_source(source.function))
    return repr((source.key, device, machine(), versions, flags, ours))


def _ops_source(function: Function) -> list[str]:
    """Covers ops that are registered from outside this package. Raises if one has no file."""
    nodes = (node for f in Library([function]).values() for node in f.body.nodes)
    return sorted({_op_source(op) for op in set(map(lookup, nodes))})


@cache
def _op_source(op: Op) -> str:
    return digest_files({Path(inspect.getfile(base)) for base in type(op).__mro__[:-1]})
