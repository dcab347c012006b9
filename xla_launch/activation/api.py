"""The functions that `xla_launch` exports."""

from __future__ import annotations

from xla_launch.metrics.recorder import RECORDER
from xla_launch.metrics.snapshot import Stats


def stats() -> Stats:
    """This process's launches, compilations, cache hits, fallbacks and clusters so far."""
    return RECORDER.stats()
