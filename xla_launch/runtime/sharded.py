"""One function as one launch on several devices, with its arrays left on them."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from xla_launch.backend.options import CompileOptions
from xla_launch.encapsulate import prune
from xla_launch.encapsulate.analysis import Analysis
from xla_launch.encapsulate.attributes import CLUSTER
from xla_launch.encapsulate.outlining import encapsulate
from xla_launch.graph import Function, GraphError, Library, Node, TensorType
from xla_launch.metrics.events import RegionRecord
from xla_launch.ops import OPS
from xla_launch.ops.expansion import NotStatic
from xla_launch.ops.registry import Array
from xla_launch.ops.typed_nodes import Types
from xla_launch.passes.legalize import expand
from xla_launch.runtime.devices import resolve_mesh
from xla_launch.runtime.peers import PEERS
from xla_launch.runtime.planner import Planner
from xla_launch.runtime.policy.check import check_results
from xla_launch.runtime.policy.reporting import Reporter
from xla_launch.runtime.process.background import BACKGROUND, Cancelled
from xla_launch.runtime.specialized_plan import SpecializedPlan, as_only_node


class Spread(NamedTuple):
    """A value for each device: one JAX array over them all, or else NumPy arrays that differ."""

    whole: Array | None
    apart: Sequence[np.ndarray] = ()


class Mesh:
    """Several devices that run the same function, each on its own part of every value."""

    def __init__(self, planner: Planner, names: Sequence[str]) -> None:
        self._planner, self._name = planner, ",".join(names)
        self.device = resolve_mesh(self._name)

    def spread(self, parts: Sequence[np.ndarray]) -> Spread:
        """The value with these parts on this process's devices."""
        is_uniform = len(set(map(TensorType.of, parts))) == 1 and parts[0].dtype.kind not in "SU"
        if not is_uniform or BACKGROUND.is_disabled:
            return Spread(None, [np.array(part) for part in parts])
        return Spread(self.device.stack(parts))

    def parts(self, value: Spread) -> list[np.ndarray]:
        """Copies of the parts that are on this process's devices."""
        if value.whole is None:
            return [np.array(part) for part in value.apart]
        shards = {shard.device: shard.data for shard in value.whole.addressable_shards}
        return [np.array(shards[handle])[0, ...] for handle in self.device.local_mesh]

    def run(self, function: Function, values: Sequence[Spread]) -> list[Spread]:
        """Run the function as one launch, or else for each device in turn. `--check` does both."""
        launched = self._launch(function, values)
        if launched is not None and not self._planner.settings.check:
            return launched
        if len(self.device.mesh) > 1 and _exchanges(function):
            if launched is not None:  # There is no plain result to check it against.
                return launched
            cause = BACKGROUND.stopped or (
                "every op beside it must be compilable and valid, "
                "and each input must have one shape on all of them"
            )
            raise GraphError(f"AllReduce needs one launch on all the devices: {cause}")
        plan = self._planner.prepare(
            function.body, function.parameters, function.results, by_name=True
        )
        columns = [self.parts(value) for value in values]
        rows = [plan.run(*(c[i] for c in columns)) for i in range(len(self.device.local_mesh))]
        plain = [list(parts) for parts in zip(*rows, strict=True)]
        if launched is not None:
            reporter = Reporter(self._planner, RegionRecord("parallel launch", "<graph>", 0, 0))
            comparison = "a result", plain, [*map(self.parts, launched)]
            check_results(reporter, [comparison], "the host", may_round=True)
        return [*map(self.spread, plain)]

    def _launch(self, function: Function, values: Sequence[Spread]) -> list[Spread] | None:
        """The results of one launch on all the devices, or None if there can be none."""
        arrays = [x.whole for x in values if x.whole is not None]
        types = tuple(TensorType(x.dtype, x.shape[1:]) for x in arrays)
        key = self._name, function.fingerprint, types
        if len(arrays) == len(values) and (
            found := self._planner.cached(key, lambda: self._specialize(function, types))
        ):
            sharded, is_checked = found
            if sharded.is_pending:
                sharded.wait()
            with suppress(Cancelled):
                made = [*map(Spread, PEERS.run(lambda: sharded(*arrays)))]
                if not is_checked or all(self.parts(made.pop())):
                    return made
        return None

    def _specialize(self, function: Function, types: Types) -> tuple[SpecializedPlan, bool] | None:
        """The plan for all the devices, and whether its last result is a run-time check."""
        if self._planner.settings.compile == "never" and not _exchanges(function):
            return None
        if (node := self._as_one_cluster(function)) is None:
            return None
        try:
            expanded = expand(node.attr("function", Function), types)
        except NotStatic:
            return None
        services, options = self._planner.services, CompileOptions(sharded=True)
        plan = SpecializedPlan.of_cluster(services, node, expanded, types, options, None)
        return plan, expanded.is_checked

    def _as_one_cluster(self, function: Function) -> Node | None:
        """Prune, mark and encapsulate the function. None unless all of it can be compiled.

        Arrays stay on their devices only within one launch. So it is marked as a whole, however
        little it computes, and whatever devices its nodes name.
        """
        fetched = [result.node for result in function.results]
        pruned = replace(function, body=prune(function.body, fetched, function.parameters))
        call = Node("parallel", "Call", attrs={CLUSTER: "cluster"}, device=self._name)
        marked = as_only_node(call, pruned, len(function.parameters))
        analysis = Analysis(self._planner.settings.exclude_ops)
        if not analysis.traits(marked.body[call.name]).compilable:
            return None
        return encapsulate(marked.body, CLUSTER, marked.results)[0].nodes[-1]


def _exchanges(function: Function) -> bool:
    """Whether the function has an op that communicates between devices."""
    names = {node.op for f in Library([function]).values() for node in f.body.nodes}
    return any(OPS[name].is_collective for name in names if name in OPS)
