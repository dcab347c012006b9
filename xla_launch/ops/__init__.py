"""The op registry. Importing this package registers every family."""

from xla_launch.ops import control_flow, sources
from xla_launch.ops.registry import OPS, Op, lookup

__all__ = ["OPS", "Op", "control_flow", "lookup", "sources"]
