"""The op registry. Importing this package registers every family."""

from xla_launch.ops import (  # noqa: F401
    arithmetic,
    comparisons,
    control_flow,
    conversions,
    division,
    fourier,
    jax_call,
    linear_algebra,
    logic,
    movement,
    ordering,
    powers,
    products,
    reductions,
    scatter,
    sources,
    transcendental,
    trigonometry,
)
from xla_launch.ops.registry import OPS, Op, lookup

__all__ = ["OPS", "Op", "lookup"]
