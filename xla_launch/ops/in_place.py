"""Keeping a loop's small updates of a large array in place.

XLA fuses a read into each of its readers. If one of those runs after the update, XLA keeps the old
contents by copying the whole array, in every iteration. A read that is isolated runs once, ahead
of the update.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from xla_launch.graph import Function, Output
from xla_launch.ops.registry import Array

_UPDATES = frozenset({"Scatter", "ScatterAdd", "UpdateSlice"})
_READS = frozenset({"Gather", "Slice"})
# A read of a larger share of the array costs about as much as the copy.
MAX_SHARE = 0.25


def reads_of_updated_arrays(body: Function) -> set[str]:
    def source(output: Output) -> Output:
        node = body.body[output.node]
        return source(node.inputs[0]) if node.op == "Reshape" else output

    updated: set[Output] = set()
    for node in body.body.nodes:
        if node.op in _UPDATES:
            updated |= {source(node.inputs[0]), Output(node.name)}
        elif node.op == "While":
            for position in range(len(node.attr("body", Function).results)):
                updated |= {source(node.inputs[position]), Output(node.name, position)}
    return {n.name for n in body.body.nodes if n.op in _READS and source(n.inputs[0]) in updated}


def isolated(lax: Any, x: Array) -> Array:
    """`x`, through an op that the CPU compiler never fuses. It removes its own barriers too soon."""
    ones = (1,) * x.ndim
    return lax.reduce_window(x, np.zeros((), x.dtype), lambda _, last: last, ones, ones, "VALID")
