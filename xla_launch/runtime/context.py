"""The one way into the engine: from a graph to a plan."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cachetools import LRUCache

from xla_launch.encapsulate import prune
from xla_launch.graph import PLACEHOLDER, Function, Graph, GraphError, Node, Output, fingerprint
from xla_launch.metrics.recorder import RECORDER, Recorder
from xla_launch.runtime.background import BACKGROUND
from xla_launch.runtime.compiler import Compiler
from xla_launch.runtime.plan import Plan
from xla_launch.settings import Settings


class Services(NamedTuple):
    """What a context shares with its plans."""

    settings: Settings
    recorder: Recorder
    compiler: Compiler


class Context:
    def __init__(self, settings: Settings, recorder: Recorder = RECORDER) -> None:
        self.settings, self.recorder = settings, recorder
        self._services = Services(settings, recorder, Compiler(settings, recorder))
        self._plans: LRUCache[str, Plan] = LRUCache(settings.memory_cache_entries)

    def prepare(self, graph: Graph, feeds: Sequence[str], fetches: Sequence[Output]) -> Plan:
        """The plan that computes `fetches` from values for the nodes named in `feeds`."""
        function = _extract(graph, feeds, fetches)
        key = fingerprint(function, annotated=True)
        with BACKGROUND.lock:
            plan = self._plans.get(key)
        if plan is None:
            plan = Plan(self._services, function)
            with BACKGROUND.lock:
                plan = self._plans.setdefault(key, plan)
        return plan

    def clear_caches(self) -> None:
        """Forget the plans and executables in memory. The disk cache stays."""
        with BACKGROUND.lock:
            self._plans.clear()
            self._services.compiler.clear()

    def close(self) -> None:
        """Stop compiling. Plans still run, on host kernels where they have no executable."""
        self._services.compiler.close()


def _extract(graph: Graph, feeds: Sequence[str], fetches: Sequence[Output]) -> Function:
    stand_ins = {name: Node(name, PLACEHOLDER) for name in feeds if graph[name].op != PLACEHOLDER}
    if stand_ins:
        graph = Graph(stand_ins.get(node.name, node) for node in graph.nodes)
    body, fed = prune(graph, [*(fetch.node for fetch in fetches), *feeds]), set(feeds)
    for node in body.nodes:
        if node.op == PLACEHOLDER and node.name not in fed:
            raise GraphError(f"placeholder {node.name!r} was not fed")
    return Function(body, tuple(feeds), tuple(fetches))
