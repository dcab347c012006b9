"""What a node is like, counting every function that it reaches."""

from __future__ import annotations

import math
from collections.abc import Collection
from typing import NamedTuple

from xla_launch.encapsulate.attributes import OUTSIDE_COMPILATION
from xla_launch.graph import Function, Graph, Node
from xla_launch.graph.function import called_functions
from xla_launch.ops import lookup


class Traits(NamedTuple):
    compilable: bool
    stateful: bool
    # What counts towards the minimum size of a cluster. Infinite for a loop or a branch.
    size: float
    # The devices named inside the functions reached.
    inner_devices: frozenset[str] = frozenset()


class Analysis:
    """Looks at each function once, however many nodes hold it."""

    def __init__(self, excluded_ops: Collection[str] = ()) -> None:
        self._excluded_ops = frozenset(excluded_ops)
        self._functions: dict[Function, Traits] = {}
        self._ops: dict[str, Traits] = {}

    def traits(self, node: Node) -> Traits:
        traits = self._ops.get(node.op) or self._of_op(node)
        if not node.attrs:
            return traits
        if node.optional_attr(OUTSIDE_COMPILATION, str) is not None:
            traits = traits._replace(compilable=False)
        inner = [self._of_function(function) for function in called_functions(node)]
        if inner:
            # A call is as big as what it calls, and adds nothing itself.
            traits = _combined([traits._replace(size=0) if traits.size == 1 else traits, *inner])
        return traits

    def _of_op(self, node: Node) -> Traits:
        op = lookup(node)
        self._ops[node.op] = Traits(
            compilable=op.compilable and not op.stateful and node.op not in self._excluded_ops,
            stateful=op.stateful,
            size=math.inf if op.large else 0 if op.free else 1,
        )
        return self._ops[node.op]

    def _of_function(self, function: Function) -> Traits:
        if function not in self._functions:
            parameters = set(function.parameters)
            nodes = [node for node in function.body.nodes if node.name not in parameters]
            traits = _combined([self.traits(node) for node in nodes])
            devices = traits.inner_devices | {node.device for node in nodes if node.device}
            self._functions[function] = traits._replace(inner_devices=devices)
        return self._functions[function]


def _combined(parts: list[Traits]) -> Traits:
    return Traits(
        compilable=all(part.compilable for part in parts),
        stateful=any(part.stateful for part in parts),
        size=sum(part.size for part in parts),
        inner_devices=frozenset(device for part in parts for device in part.inner_devices),
    )


def dependencies(graph: Graph, traits: list[Traits]) -> list[tuple[int, ...]]:
    """The positions of the nodes that each node must follow.

    Besides its inputs, a stateful node follows the stateful node stored before it.
    """
    positions = {node.name: position for position, node in enumerate(graph.nodes)}
    edges = [tuple([positions[name] for name in node.predecessors]) for node in graph.nodes]
    previous: tuple[int, ...] = ()
    for position, node_traits in enumerate(traits):
        if node_traits.stateful:
            edges[position] += previous
            previous = (position,)
    return edges
