"""The pass behind exact numerics, which replaces every op whose lowering is not exact.

A *recipe* writes such an op in ops that are: plain arithmetic in NumPy's order, or a `NativeCall`
of NumPy's own loop. Before it is used, it is compared with the op's host kernel on this machine.
If no recipe fits, a `HostCall` runs the host kernel itself. So a wrong or missing recipe costs
time, and never a bit.
"""

from xla_launch.passes.call_out import convolutions, elementwise, gufuncs, products, sums  # noqa: F401
from xla_launch.passes.call_out.rewriter import call_out

__all__ = ["call_out"]
