"""What is remembered for one engine under one set of JAX's settings."""

from __future__ import annotations

from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, Any

import jax

from xla_launch.frontends.jax import private
from xla_launch.frontends.jax.signatures import SCALARS

if TYPE_CHECKING:
    from xla_launch.frontends.jax.calls import Call, Declined
    from xla_launch.frontends.jax.sequence import Sequence
    from xla_launch.runtime.engine import Engine

MAX_CALLS, MAX_SEQUENCES = 4096, 512
_UNCHANGED = nullcontext()


class Mode:
    """Made on a thread that is under `context`."""

    def __init__(self, engine: Engine, context: tuple[Any, ...]) -> None:
        self.engine, self.context = engine, context
        self.notes_lines = engine.recorder.keeps_details
        # The input types last compiled for, by line and calls.
        self.compiled_types: dict[tuple[Any, ...], list[Any]] = {}
        self.device = jax.local_devices()[0]
        self.is_only_device = jax.default_backend() == "cpu" and jax.device_count() == 1
        self.scalar_dtypes: dict[type, Any] = {
            kind: jax.dtypes.canonicalize_dtype(kind) for kind in SCALARS
        }
        self.calls: dict[tuple[Any, ...], Call | Declined] = {}
        self.sequences: dict[tuple[Any, ...], Sequence] = {}

    def applied(self) -> AbstractContextManager[None]:
        """A recording runs under its own settings, wherever it is read."""
        is_current = (
            private.CURRENT_TRACE.value is private.EVAL_TRACE
            and private.trace_context() == self.context
            and not (private.DEBUG_NANS.value or private.DEBUG_INFS.value)
        )
        return _UNCHANGED if is_current else private.restored(self.context)


def remember(table: dict[Any, Any], key: object, value: object, capacity: int) -> None:
    """A full table loses its older half."""
    if len(table) >= capacity:
        for old in list(table)[: capacity // 2]:
            table.pop(old, None)
    table[key] = value
