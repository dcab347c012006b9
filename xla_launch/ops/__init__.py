"""The op registry. Importing this package registers every family."""

from xla_launch.ops import (  # noqa: F401
    arithmetic,
    collectives,
    comparisons,
    control_flow,
    conversions,
    division,
    fourier,
    jax_call,
    linear_algebra,
    logic,
    markers,
    movement,
    ordering,
    powers,
    products,
    reductions,
    scatter,
    sources,
    special,
    transcendental,
    trigonometry,
    windows,
)
from xla_launch.ops.registry import OPS, Op, lookup

__all__ = ["OPS", "Op", "lookup"]
