"""A graph after the passes, which runs for any argument types."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
from cachetools import LRUCache

from xla_launch.encapsulate import cluster_function
from xla_launch.graph import Function, Location, Node, TensorType
from xla_launch.graph.function import called_functions
from xla_launch.metrics.events import Reason, Refusal, RegionRecord
from xla_launch.ops.registry import Array
from xla_launch.runtime.background import BACKGROUND, Cancelled
from xla_launch.runtime.devices import full_name, may_be_cpu
from xla_launch.runtime.executor import LAUNCH, Executor, detach
from xla_launch.runtime.launch import Launch
from xla_launch.runtime.program import Program
from xla_launch.runtime.typed_nodes import Types, keep_on_host, slow_nodes
from xla_launch.runtime.variants import Variant

if TYPE_CHECKING:
    from xla_launch.runtime.context import Services


class Plan:
    def __init__(self, services: Services, function: Function) -> None:
        self._services, self._function = services, function
        self._clustered = self._cluster(function)

    @cached_property
    def clusters(self) -> list[Function]:
        """The function of each `XlaLaunch`, also of those in loops that the executor drives."""
        clusters, functions = [], [self._clustered]
        for function in functions:
            for node in function.body.nodes:
                if node.op == LAUNCH:
                    clusters.append(node.attr("function", Function))
                else:
                    functions += [f for f in called_functions(node) if f not in functions]
        return clusters

    def run(self, *arrays: Any) -> list[np.ndarray]:
        """The fetches for these feeds, compiled as `settings.compile` says."""
        arguments = [np.asarray(array) for array in arrays]
        results = self._executor.call(self._clustered, arguments)
        return [
            detach(r, arguments) if np.asarray(r).flags.writeable else np.array(r) for r in results
        ]

    def specialize(
        self, types: Sequence[TensorType], variant: Variant, region: RegionRecord | None
    ) -> Program:
        """Requests every executable that these argument types need, and waits for none."""
        function = self._clustered
        if variant.slow_ops_on_host and (slow := self._slow_nodes(types)):
            function = self._cluster(keep_on_host(self._function, slow))
        return Program(self._services, function, tuple(types), variant, region)

    def has_slow_ops(self, types: Sequence[TensorType]) -> bool:
        """Whether `Variant.slow_ops_on_host` makes any difference."""
        return bool(self._slow_nodes(types))

    def _slow_nodes(self, types: Sequence[TensorType]) -> frozenset[Node]:
        device = self._services.settings.device
        slow = slow_nodes(self._function, tuple(types))
        return frozenset(node for node in slow if may_be_cpu(node.device or device))

    def _cluster(self, function: Function) -> Function:
        settings = self._services.settings
        return cluster_function(
            function,
            min_cluster_size=settings.min_cluster_size,
            excluded_ops=frozenset(settings.exclude_ops),
            device=full_name(settings.device) if settings.device else "",
        )

    @cached_property
    def _executor(self) -> Executor:
        if self._services.settings.compile == "never":
            return Executor()
        launcher = _Launcher(self._services, len(self.clusters))
        return Executor(lambda node: partial(launcher.run, node))


class _Launcher:
    """Runs `XlaLaunch` nodes for whatever types arrive, on the host while there is no code."""

    def __init__(self, services: Services, clusters: int) -> None:
        self._services = services
        self._waits = services.settings.compile == "always"
        self._launches: LRUCache[tuple[Node, Types], Launch] = LRUCache(
            clusters + services.compiler.capacity
        )
        self._host = Executor()

    def run(self, node: Node, *arguments: Array) -> list[Array]:
        launch = self._find(node, tuple(map(TensorType.of, arguments)))
        if launch is not None:
            compilation = launch.compilation
            if self._waits or compilation.executable is not None or compilation.error is not None:
                try:
                    return launch(*arguments)
                except Cancelled:
                    pass
                except Exception as error:
                    if self._waits:
                        raise
                    compiled = compilation.error is None
                    self._record(
                        node, Reason.LAUNCH_ERROR if compiled else Reason.COMPILE_ERROR, error
                    )
        return self._host.call(node.attr("function", Function), arguments)

    def _find(self, node: Node, types: Types) -> Launch | None:
        with BACKGROUND.lock:
            launch = self._launches.get((node, types))
            if self._waits or not self._services.compiler.backlogged:
                if launch is None:
                    launch = Launch(self._services, node, types, Variant(), None)
                    self._launches[node, types] = launch
                launch.request()
            return launch

    def _record(self, node: Node, reason: Reason, error: Exception) -> None:
        nodes = (node, *node.attr("function", Function).body.nodes)
        file, line = next((n.location for n in nodes if n.location), Location("<graph>", 0))
        summary = str(error).partition("\n")[0]
        detail = f"cluster {node.name!r}: {type(error).__name__}: {summary}"
        self._services.recorder.refusal(Refusal(reason, file, line, detail), None)
