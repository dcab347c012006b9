"""Building a graph node by node, inside scopes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NoReturn, Self

from xla_launch.encapsulate import COLOCATION, COMPILE, OUTSIDE_COMPILATION, SCOPE
from xla_launch.encapsulate.colocation import LOCATION_PREFIX
from xla_launch.engine.conversion import to_array, to_attribute, to_shape
from xla_launch.engine.dispatch import OPEN, apply_to, caller
from xla_launch.engine.tensors import Tensor
from xla_launch.graph import PLACEHOLDER, Attribute, Graph, GraphError, Node, Output
from xla_launch.ops.tensorflow.base import output_dtypes, registered_name
from xla_launch.ops.tensorflow.checking import (
    check_name,
    checked,
    checked_output,
    fresh_name,
    parse_output,
)
from xla_launch.ops.tensorflow.dtypes import DType, name_of, plain
from xla_launch.runtime.devices import checked_name


class GraphTensor(Tensor):
    precedence = 2

    def __init__(self, builder: GraphBuilder, output: Output, dtype: DType) -> None:
        super().__init__(builder, dtype)
        self.output = output

    @property
    def name(self) -> str:
        return str(self.output)

    def numpy(self) -> NoReturn:
        raise GraphError(
            f"{self.name} is in a graph, and has no value yet: fetch it with Context.run, "
            "and branch with ops.cond"
        )

    def __repr__(self) -> str:
        return f"<GraphTensor {self.name} of {name_of(self.dtype)}>"


@dataclass(frozen=True)
class _Scope:
    prefix: str = ""
    device: str = ""
    colocated: tuple[str, ...] = ()
    controls: tuple[str, ...] = ()
    attrs: Mapping[str, Attribute] = field(default_factory=dict)


class GraphBuilder:
    """Inside `with builder:` every op joins this graph. Outside, those on its tensors do."""

    def __init__(self) -> None:
        self._nodes: dict[str, Node] = {}
        self._scope = _Scope()
        self._graph: Graph | None = None
        self._name_counts: dict[str, int] = {}

    def __enter__(self) -> Self:
        OPEN.builders.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        OPEN.builders.pop()

    @property
    def graph(self) -> Graph:
        """The nodes so far. Later ones do not change it."""
        if self._graph is None:
            self._graph = Graph(self._nodes.values())
        return self._graph

    def __getitem__(self, name: str) -> GraphTensor:
        """The tensor `node` or `node:1`."""
        output = parse_output(name)
        return GraphTensor(self, output, checked_output(output, self._nodes, "the lookup"))

    def placeholder(
        self, dtype: Any, shape: Sequence[int | None] | None = None, name: str | None = None
    ) -> GraphTensor:
        attrs: dict[str, Attribute] = {"dtype": plain(dtype), "shape": to_shape(shape)}
        return self[self._add(PLACEHOLDER, (), attrs, name).name]

    def constant(self, value: Any, dtype: Any = None, name: str | None = None) -> GraphTensor:
        array = to_array(value, None if dtype is None else plain(dtype))
        attrs: dict[str, Attribute] = {"value": array, "dtype": plain(array.dtype)}
        return self[self._add("Const", (), attrs, name).name]

    def op(self, op: str, /, *inputs: Any, name: str | None = None, **attrs: Any) -> Any:
        """As `ops.NAME(...)` inside `with builder:`."""
        with self:
            return apply_to(self, op, inputs, attrs, name)

    def name_scope(self, name: str) -> AbstractContextManager[None]:
        return self._within(prefix=f"{self._scope.prefix}{name}/")

    def device(self, name: str) -> AbstractContextManager[None]:
        return self._within(device=checked_name(name))

    def colocate_with(self, *others: Tensor | str) -> AbstractContextManager[None]:
        """Nested scopes add up. A node that has constraints of its own passes those on."""
        entries = list(self._scope.colocated)
        for node in map(self.node_of, others):
            entries += node.attrs.get(COLOCATION) or [LOCATION_PREFIX + node.name]  # type: ignore[arg-type]
        return self._within(colocated=tuple(sorted(set(entries))))

    def control_dependencies(self, *others: Tensor | str) -> AbstractContextManager[None]:
        names = (*self._scope.controls, *(self.node_of(other).name for other in others))
        return self._within(controls=tuple(dict.fromkeys(names)))

    def attributes(self, **attrs: Any) -> AbstractContextManager[None]:
        """Annotations, whose names start with `_`, for every node in the scope."""
        for name in attrs:
            if not name.startswith("_"):
                raise GraphError(f"the name of annotation {name!r} must start with '_'")
        added = {name: to_attribute(name, value) for name, value in attrs.items()}
        return self._within(attrs={**self._scope.attrs, **added})

    def cluster(self, name: str) -> AbstractContextManager[None]:
        """The nodes are compiled, however few they are, and apart from other such scopes."""
        return self.attributes(**{SCOPE: name, COMPILE: True})

    def outside_compilation(self) -> AbstractContextManager[None]:
        return self.attributes(**{OUTSIDE_COMPILATION: "host"})

    def emit(
        self, op: str, inputs: Sequence[Tensor], attrs: Mapping[str, Attribute], name: str | None
    ) -> list[Tensor] | str:
        node = self._add(op, tuple([self.adopt(x).output for x in inputs]), attrs, name)
        dtypes = enumerate(output_dtypes(node) or ())
        return [GraphTensor(self, Output(node.name, i), d) for i, d in dtypes] or node.name

    def adopt(self, tensor: Tensor) -> GraphTensor:
        """An eager tensor becomes a constant."""
        if not isinstance(tensor, GraphTensor):
            return self.constant(tensor.numpy())
        if tensor.target is not self:
            raise GraphError(f"{tensor.name} belongs to another graph; pass it as an argument")
        return tensor

    def output_of(self, other: Tensor | str) -> Output:
        if isinstance(other, str):
            return parse_output(other)
        if not isinstance(other, GraphTensor) or other.target is not self:
            raise GraphError(f"{other!r} is not a tensor of this graph")
        return other.output

    def node_of(self, other: Tensor | str) -> Node:
        if (name := self.output_of(other).node) not in self._nodes:
            raise GraphError(f"the graph has no node {name!r}")
        return self._nodes[name]

    def extend(self, nodes: Sequence[Node]) -> None:
        """Add nodes that have been checked."""
        self._nodes.update((node.name, node) for node in nodes)
        self._graph = None

    def _add(
        self, op: str, inputs: tuple[Output, ...], attrs: Mapping[str, Attribute], name: str | None
    ) -> Node:
        scope = self._scope
        name = self._fresh_name(scope.prefix + (name or op), is_given=name is not None)
        attrs, device = {**scope.attrs, **attrs}, scope.device
        if scope.colocated:
            attrs[COLOCATION], device = scope.colocated, self._colocated_device(name)
        if op in ("VarHandleOp", "VariableV2"):
            attrs.setdefault("shared_name", name)
        node = Node(name, registered_name(op), inputs, attrs, scope.controls, device, caller())
        self.extend([checked(node, self._nodes)])
        return self._nodes[name]

    def _fresh_name(self, wanted: str, is_given: bool) -> str:
        check_name(wanted)
        if is_given and wanted in self._nodes:
            raise GraphError(f"the graph already has a node named {wanted!r}")
        count = self._name_counts[wanted] = self._name_counts.get(wanted, -1) + 1
        return fresh_name(wanted, self._nodes.__contains__, max(count, 1))

    def _colocated_device(self, name: str) -> str:
        others = (self._nodes[x.removeprefix(LOCATION_PREFIX)] for x in self._scope.colocated)
        placed = {self._scope.device: "its scope"} | {n.device: repr(n.name) for n in others}
        placed.pop("", None)
        if len(placed) > 1:
            places = " and ".join(f"{who} is on {device}" for device, who in placed.items())
            raise GraphError(f"node {name!r} cannot be colocated: {places}")
        return next(iter(placed), "")

    @contextmanager
    def _within(self, **changes: Any) -> Iterator[None]:
        outer, self._scope = self._scope, replace(self._scope, **changes)
        try:
            with self:
                yield
        finally:
            self._scope = outer
