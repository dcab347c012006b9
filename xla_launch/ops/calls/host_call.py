"""`HostCall`: an op's host kernel, called from inside an executable."""

from __future__ import annotations

from contextvars import Context
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from xla_launch.graph import Node, TensorType, canonicalize
from xla_launch.native import _calls
from xla_launch.native.callees import key_of
from xla_launch.ops.lowering import Lowering
from xla_launch.ops.registry import EVERY_KIND, Array, Host, Op, TypeList, as_list, lookup, register

# Taking the GIL and wrapping the buffers.
OVERHEAD_SECONDS = 3e-6
# The graph has checks of its own for what NumPy would warn of.
_QUIET = Context()
_QUIET.run(np.seterr, all="ignore")


@register
class HostCall(Op):
    """The op that the attribute `op` names, with the other attributes, on its host kernel."""

    exact_kinds = EVERY_KIND
    reads_in_place = True
    is_fusion_boundary = True

    def infer(self, node: Node, *inputs: TensorType) -> list[TensorType]:
        inner = _called(node)
        return as_list(lookup(inner).infer(inner, *inputs))

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        inner = _called(node)
        return lookup(inner).run(inner, host, *inputs)

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        types = tuple(map(TensorType.of, inputs))
        kernel = HostKernel(_called(node), types, self.infer(node, *types))
        return xla.host_call(kernel, inputs, kernel.results)

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        inner = _called(node)
        return OVERHEAD_SECONDS + lookup(inner).cost(inner, inputs, outputs)


def on_host_kernel(node: Node) -> Node:
    """The `HostCall` that takes the node's place."""
    return replace(node, op="HostCall", attrs={"op": node.op, **node.attrs})


def _called(node: Node) -> Node:
    attrs = {name: value for name, value in node.attrs.items() if name != "op"}
    return Node(node.name, node.attr("op", str), attrs=attrs)


@dataclass(frozen=True, eq=False)
class HostKernel:
    """The callee of a `HostCall`: a node's host kernel, on buffers of fixed types."""

    node: Node
    operands: TypeList
    results: TypeList

    @cached_property
    def key(self) -> int:
        types = ", ".join(map(str, self.operands))
        return key_of(f"{canonicalize(self.node.op, self.node.attrs)} {types}")

    def bind(self) -> None:
        """Make it callable by its key."""
        _calls.bind(self.key, None, self)

    def __call__(self, *buffers: memoryview) -> None:
        """Compute from the operands' buffers into the results'. None of them outlives the call."""
        pairs = zip((*self.operands, *self.results), buffers, strict=True)
        arrays = [np.ndarray(shape, dtype, buffer) for (dtype, shape), buffer in pairs]
        count, run = len(self.operands), lookup(self.node).run
        host: Any = None  # Only ops with functions or state use it, and those are not called out.
        results = as_list(_QUIET.copy().run(run, self.node, host, *arrays[:count]))
        for target, result in zip(arrays[count:], results, strict=True):
            if (result.dtype, result.shape) != (target.dtype, target.shape):
                raise TypeError(f"{self.node.op} gave {TensorType.of(result)} on the host")
            target[...] = result
