"""Keeping a loop's small updates of a large array in place, on the CPU.

Unless XLA can see that every read of the old contents comes before the update, it copies the whole
array in each iteration. So each read is kept from fusing into its readers, and the update is made
to depend on it. XLA's own cure, `xla_cpu_copy_insertion_use_region_analysis`, gives wrong results.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_launch.graph import Function, Node, Output
from xla_launch.ops.fusion import isolated
from xla_launch.ops.registry import Array, as_list, lookup

if TYPE_CHECKING:
    from xla_launch.ops.lowering import Lowering

_UPDATES = frozenset({"Scatter", "ScatterAdd", "UpdateSlice"})
_READS = frozenset({"Gather", "Slice"})
# A read of a larger share of the array costs about as much as the copy.
MAX_SHARE = 0.25


class InPlaceBody:
    """Lowers the nodes of one loop body, in their order."""

    def __init__(self, xla: Lowering, body: Function) -> None:
        self._xla, self._graph = xla, body.body
        self._updated = {array for node in body.body.nodes for array in self._targets(node)}
        for node in body.body.nodes:
            self._updated.update(Output(node.name, i) for i in range(len(self._targets(node))))
        self._reads: defaultdict[Output, list[Array]] = defaultdict(list)

    def lower(self, node: Node, inputs: list[Array]) -> Array:
        lax = self._xla.lax
        if reads := [x for array in self._targets(node) for x in self._reads.pop(array, ())]:
            inputs = _after(lax, inputs, reads)
        result = lookup(node).lower(node, self._xla, *inputs)
        if node.op in _READS and 0 < result.size <= MAX_SHARE * inputs[0].size:
            if (array := self._source(node.inputs[0])) in self._updated:
                if self._graph[array.node].op in _UPDATES:
                    result = self._read_apart(node, inputs)
                else:
                    result = isolated(lax, result)
                self._reads[array].append(result)
        elif node.op == "While":
            finished = [x for x in as_list(result) if x.size == 1][:1]
            for fixed in node.inputs[len(result) :]:
                self._reads[self._source(fixed)] += finished
        return result

    def _read_apart(self, node: Node, inputs: list[Array]) -> Array:
        """In a call of its own. Otherwise XLA would repeat the last update inside the read."""
        from jax.experimental.xla_metadata import set_xla_metadata

        tag: Callable[..., Any] = set_xla_metadata
        read = self._xla.jax.jit(lambda: lookup(node).lower(node, self._xla, *inputs))
        return tag(read(), inlineable="false")

    def _targets(self, node: Node) -> list[Output]:
        count = (
            len(node.attr("body", Function).results) if node.op == "While" else node.op in _UPDATES
        )
        return [self._source(output) for output in node.inputs[:count]]

    def _source(self, output: Output) -> Output:
        node = self._graph[output.node]
        return self._source(node.inputs[0]) if node.op == "Reshape" else output


def _after(lax: Any, inputs: list[Array], reads: list[Array]) -> list[Array]:
    """The inputs, with a zero that comes from the reads added to an index. Only LLVM folds it."""
    indices = [i for i, x in enumerate(inputs) if i and x.dtype == np.int64]
    if not indices:
        return inputs
    position = min(reversed(indices), key=lambda i: inputs[i].ndim)
    index = inputs[position]
    for x in reads:
        first = lax.reshape(lax.slice(x, (0,) * x.ndim, (1,) * x.ndim), ())
        bit = lax.convert_element_type(lax.eq(first, np.zeros((), x.dtype)), np.int64)
        index = lax.add(index, lax.min(bit, np.int64(0)))
    return [*inputs[:position], index, *inputs[position + 1 :]]
