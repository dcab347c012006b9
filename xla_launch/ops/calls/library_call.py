"""`LibraryCall`: a call of a Python function that the launch supplies.

The graph names its callee only by number, so the executable can stay in the disk cache.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from xla_launch.graph import Attribute, Node, Shape, TensorType
from xla_launch.native import _calls
from xla_launch.native.callees import key_of
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import EVERY_KIND, NANOSECOND, Array, Host, Op, TypeList, register

# Takes the buffers of the operands and then of the results. Returns whether it has filled those.
Callee = Callable[[Sequence[memoryview]], bool]

# Taking the GIL, wrapping the buffers, and the least that a function of NumPy's takes.
OVERHEAD_SECONDS = 3e-6
_FLAG = TensorType(np.dtype(bool), ())
_HANDLE = struct.Struct("q")
_handles = itertools.count(1)
# The callees of each launch in progress, by the bytes of its handle.
_launches: dict[bytes, Sequence[Callee]] = {}


@contextmanager
def supplying(callees: Sequence[Callee]) -> Iterator[np.ndarray]:
    """Yield the handle through which a launch inside the block reaches these callees."""
    handle = next(_handles)
    _launches[_HANDLE.pack(handle)] = callees
    try:
        yield np.array(handle, np.int64)
    finally:
        del _launches[_HANDLE.pack(handle)]


@register
class LibraryCall(Op):
    """Calls the callee numbered `site`. Its inputs are a predicate, a handle and the operands.

    The first result tells whether the callee failed. Where the predicate is false nothing is
    called, and all results are zero.
    """

    exact_kinds = EVERY_KIND
    is_foldable = False
    reads_in_place = True
    is_fusion_boundary = True

    def infer(self, node: Node, *inputs: TensorType) -> list[TensorType]:
        results: tuple[Any, ...] = node.attr("results", tuple)
        return [_FLAG, *(TensorType(dtype, tuple(shape)) for dtype, shape in results)]

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        results = [np.zeros(shape, dtype) for dtype, shape in self.infer(node)]
        if inputs[0]:
            flag, *others = map(bytes_of, results)
            operands = [bytes_of(x).toreadonly() for x in inputs]
            SiteKernel(node.attr("site", int), len(inputs))(*operands, flag, *others)
        return results

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        kernel = SiteKernel(node.attr("site", int), len(inputs))
        return xla.host_call(kernel, inputs, self.infer(node), is_predicated=True)

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        """A guess. A measured time would reach the graph as fuel, and change its cache key."""
        return OVERHEAD_SECONDS + sum(x.size for x in (*inputs, *outputs)) * NANOSECOND


@register
class HostLibraryCall(LibraryCall):
    """The same for an accelerator, where it is a host node between clusters."""

    compilable = False


def attributes_of(site: int, name: str, results: TypeList) -> dict[str, Attribute]:
    """The attributes of a call. The name is only there for whoever reads the graph."""
    types = tuple((dtype, Shape(shape)) for dtype, shape in results)
    return {"site": site, "callee": name, "results": types}


def bytes_of(array: Array) -> memoryview:
    """The bytes of an array in C order, as XLA hands them to a callee."""
    return np.asarray(array, order="C").reshape(-1).view(np.uint8).data


class SiteKernel(NamedTuple):
    """What an executable binds: it passes a call on to the callee of the launch at hand."""

    site: int
    inputs: int

    @property
    def key(self) -> int:
        return key_of(f"library call {self.site} of {self.inputs} inputs")

    def bind(self) -> None:
        _calls.bind(self.key, None, self)

    def __call__(self, predicate: memoryview, handle: memoryview, *buffers: memoryview) -> None:
        site, inputs = self
        callee, flag = _launches[handle.tobytes()][site], inputs - 2
        buffers[flag][0] = not callee(buffers[:flag] + buffers[flag + 1 :])
