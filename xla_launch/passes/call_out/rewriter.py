"""Walking a function, and splicing a recipe or a host call in for each inexact node."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np

from xla_launch.graph import Function, Graph, Node, Output, TensorType
from xla_launch.graph.function import extracted, map_callees
from xla_launch.ops.builder import Symbol, backward_slice
from xla_launch.ops.calls.host_call import on_host_kernel
from xla_launch.ops.evaluation import infer_all
from xla_launch.ops.expansion import Expansion
from xla_launch.ops.expressions import Expr
from xla_launch.ops.registry import lookup
from xla_launch.ops.typed_nodes import Types, argument_types
from xla_launch.passes.call_out import trial
from xla_launch.passes.call_out.recipes import RECIPES, CallSite, DoesNotFit, Probe
from xla_launch.passes.call_out.views import VIEW_OPS

# A recipe may look at these ops behind its inputs.
_TRANSPARENT = VIEW_OPS | {"Const", "Cast"}


def call_out(function: Function, types: Types, probe: Probe | None = None) -> Function:
    return _rewrite(function, types, probe, is_in_loop=False)


def _rewrite(function: Function, types: Types, probe: Probe | None, is_in_loop: bool) -> Function:
    known, nodes = infer_all(function, types), list[Node]()
    for node in function.body.nodes:
        inputs = tuple(known[x] for x in node.inputs)
        if lookup(node).is_exact(*inputs):
            inner = partial(_rewrite, types=argument_types(node, inputs), probe=probe)
            nodes.append(
                map_callees(node, partial(inner, is_in_loop=is_in_loop or node.op == "While"))
            )
        else:
            nodes += _Splice(function.body, known, node).nodes(probe if is_in_loop else None)
    if tuple(nodes) == function.body.nodes:
        return function
    return extracted(Graph(nodes), [*map(Output, function.parameters)], function.results)


class _Splice:
    """The replacement of one node. Recipes build it apart from the graph, as expressions."""

    def __init__(self, graph: Graph, types: dict[Output, TensorType], node: Node) -> None:
        self._graph, self._types, self._node = graph, types, node
        self._g = Expansion([], on_host=False)
        self._symbols: dict[Output, Symbol] = {}

    def nodes(self, probe: Probe | None) -> list[Node]:
        """The new nodes. The last has the old one's name."""
        node = self._node
        inputs = [Expr(self._g, self._imported(x)) for x in node.inputs]
        site = CallSite(node, inputs, probe)
        for recipe in RECIPES if all(x.size for x in inputs) else ():
            if not isinstance(site.op, recipe.op_class):
                continue
            try:
                result = recipe.write(site)
            except DoesNotFit:
                continue
            if not recipe.needs_trial or trial.passes(recipe, site):
                return self._exported(result.tensor)
        return [on_host_kernel(node)]

    def _imported(self, output: Output) -> Symbol:
        """The symbol of a value, with the views and casts that it came through."""
        if output not in self._symbols:
            node, builder = self._graph[output.node], self._g.builder
            if node.op == "Const":
                symbol = builder.const(node.attr("value", np.ndarray))
            elif node.op in _TRANSPARENT:
                symbol = builder.op(node.op, *map(self._imported, node.inputs), **node.attrs)
            else:
                symbol = builder.placeholder(self._types[output])
            self._symbols[output] = symbol
        return self._symbols[output]

    def _exported(self, result: Symbol) -> list[Node]:
        old, outputs = self._node, {symbol: x for x, symbol in self._symbols.items()}
        nodes = []
        for step in backward_slice([result], is_input=outputs.__contains__)[0]:
            name, inputs = f"{old.name}:{step.node.name}", tuple(outputs[x] for x in step.inputs)
            nodes.append(replace(step.node, name=name, inputs=inputs, location=old.location))
            outputs.update((x, Output(name, x.position)) for x in step.outputs)
        if nodes:
            return [*nodes[:-1], replace(nodes[-1], name=old.name)]
        return [replace(old, op="Identity", inputs=(outputs[result],), attrs={})]
