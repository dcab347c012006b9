"""Preparing a graph to run: its feeds, its plan, and the reasons why nodes stay on the host."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from xla_launch.encapsulate import COMPILE, OUTSIDE_COMPILATION, prune
from xla_launch.encapsulate.analysis import Analysis, holds_text, is_excluded
from xla_launch.engine.conversion import to_array
from xla_launch.graph import PLACEHOLDER, Function, Graph, GraphError, Node, Output, Shape
from xla_launch.graph.function import called_functions
from xla_launch.graph.graph import every_node
from xla_launch.metrics.events import Reason, Refusal
from xla_launch.ops import lookup
from xla_launch.ops.tensorflow.base import ANY_SHAPE, fits
from xla_launch.ops.tensorflow.checking import check_supported, checked_output, parse_output
from xla_launch.ops.tensorflow.dtypes import UNKNOWN, DType, name_of, plain
from xla_launch.ops.tensorflow.state import with_references_read
from xla_launch.runtime.devices import DeviceError, check_device
from xla_launch.runtime.executor import LAUNCH
from xla_launch.runtime.plan import Plan
from xla_launch.runtime.planner import Planner
from xla_launch.settings import Settings

Names = Sequence[str]


class PreparedRun:
    """A graph, pruned and planned for one set of feeds, fetches and targets."""

    def __init__(
        self, planner: Planner, graph: Graph, feeds: Names, fetches: Names, targets: Names
    ) -> None:
        fed, fetched = [*map(parse_output, feeds)], [*map(parse_output, fetches)]
        for fetch in fetched:
            checked_output(fetch, graph, "a fetch")
        self._feeds = [_Feed(graph, output) for output in fed]
        stand_ins = {feed.output: feed.stand_in for feed in self._feeds}
        if len(stand_ins) < len(fed):
            raise GraphError(f"{next(x for x in fed if fed.count(x) > 1)} is fed twice")
        graph = Graph(_with_feeds_replaced(graph, stand_ins))
        parameters = tuple(node.name for node in stand_ins.values())
        results = tuple(Output(stand_ins[x].name) if x in stand_ins else x for x in fetched)
        kept = [*parameters, *(parse_output(target).node for target in targets)]
        body = prune(graph, [result.node for result in results], kept)
        self._plan = prepare(planner, Function(body, parameters, results))
        explain_host_nodes(self._plan.clustered, planner)

    def __call__(self, values: Iterable[Any]) -> list[np.ndarray]:
        """Compute the fetches from a value for each feed."""
        return self._plan.runner.run([*map(_Feed.checked, self._feeds, values)])


def prepare(planner: Planner, function: Function) -> Plan:
    """Check a function's ops and devices, and make a plan that runs every node of it."""
    check_supported(function.body)
    for device, name in {n.device: n.name for n in every_node(function.body)}.items():
        try:
            check_device(device or None)
        except DeviceError as error:
            raise GraphError(f"node {name!r}: {error}") from None
    function = with_references_read(function)
    body = function.body
    names = [node.name for node in body.nodes]
    return planner.prepare(body, function.parameters, function.results, names, by_name=True)


class _Feed:
    """A tensor that the caller supplies, and the placeholder that stands in for it."""

    def __init__(self, graph: Graph, output: Output) -> None:
        self.output, self._dtype = output, checked_output(output, graph, "a feed")
        node = graph[output.node]
        is_declared = PLACEHOLDER in node.op and "shape" in node.attrs
        self._pattern = node.attr("shape", Shape) if is_declared else ANY_SHAPE
        # A colon keeps the name apart from every user's.
        other = Node(str(output), PLACEHOLDER, attrs={"dtype": self._dtype})
        self.stand_in = node if node.op == PLACEHOLDER else other
        self._accepted: tuple[DType, tuple[int, ...]] | None = None

    def checked(self, value: Any) -> np.ndarray:
        """The value as an array, once its dtype and shape are known to fit."""
        if type(value) is np.ndarray and (value.dtype, value.shape) == self._accepted:
            return value
        name = str(self.output).removesuffix(":0")
        is_typed = hasattr(value, "dtype") and value.dtype.kind != "U"
        try:
            array = to_array(value, None if is_typed else self._dtype)
        except GraphError as error:
            raise GraphError(f"the feed for {name!r} is wrong: {error}") from None
        if self._dtype not in (plain(array.dtype), UNKNOWN):
            found = name_of(plain(array.dtype))
            raise GraphError(f"the feed for {name!r} is {found}, not {name_of(self._dtype)}")
        if not fits(array.shape, self._pattern):
            wanted = str(list(self._pattern)).replace("-1", "?")
            raise GraphError(f"the feed for {name!r} has shape {list(array.shape)}, not {wanted}")
        self._accepted = array.dtype, array.shape
        return array


def _with_feeds_replaced(graph: Graph, stand_ins: dict[Output, Node]) -> Iterable[Node]:
    """The graph's nodes, with the readers of each fed tensor reading its placeholder."""
    added = {old: node for old, node in stand_ins.items() if node.name != old.node}
    yield from added.values()
    for node in graph.nodes:
        if added.keys().isdisjoint(node.inputs):
            yield node
        else:
            inputs = tuple(Output(added[x].name) if x in added else x for x in node.inputs)
            yield replace(node, inputs=inputs)


def explain_host_nodes(clustered: Function, planner: Planner) -> None:
    """Record a refusal for each node that is in no cluster, in called functions too."""
    if planner.settings.compile == "never":
        return
    functions = [clustered]
    for function in functions:
        for node in function.body.nodes:
            if node.op == LAUNCH or lookup(node).free:
                continue
            if cause := _host_cause(node, planner.settings):
                reason, text, advice = cause
                detail = f"node {node.name!r} ({node.op}) {text}"
                file, line = node.location or ("<graph>", 0)
                planner.recorder.refusal(Refusal(reason, file, line, detail, advice), None)
            else:
                functions += [f for f in called_functions(node) if f not in functions]


def _host_cause(node: Node, settings: Settings) -> tuple[Reason, str, str] | None:
    """The reason, detail and advice for a host node, or None if they lie in a callee."""
    op = lookup(node)
    if is_excluded(node, settings.exclude_ops):
        return Reason.EXCLUDED, "is in exclude_ops", "take it out if it should be compiled"
    if OUTSIDE_COMPILATION in node.attrs or node.attrs.get(COMPILE) is False:
        return Reason.EXCLUDED, "is marked to run on the host", "remove the mark if it is not meant"
    if op.stateful:
        return Reason.UNSUPPORTED_CALL, "has state or an effect", "keep it out of loops"
    if not op.compilable:
        advice = "leave it, since the ops before and after it are compiled"
        return Reason.DATA_DEPENDENT_SHAPE, "has a result whose size depends on the data", advice
    if holds_text(node):
        return Reason.UNSUPPORTED_TYPE, "works on strings or variables", "keep it out of loops"
    if not Analysis(settings.exclude_ops).traits(node).compilable:
        return None
    return Reason.TOO_SMALL, "has too few compilable neighbours", "lower min_cluster_size"
