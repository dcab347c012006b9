"""Composite ops, and the builder with which they expand into core ops of fixed shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from xla_launch.graph import PLACEHOLDER, Attribute, Function, GraphError, Node, TensorType
from xla_launch.ops.builder import Builder, Step, Symbol
from xla_launch.ops.control_flow import Call
from xla_launch.ops.evaluation import evaluate
from xla_launch.ops.expressions import Expr
from xla_launch.ops.registry import Array, Host, Op, as_list, lookup

# A larger constant is an argument, so that executables stay small and quick to load.
EMBEDDED_BYTES = 8192
# An integer argument of up to this many elements may decide a shape.
MAX_STATIC_ELEMENTS = 64


class NotStatic(Exception):
    """Raised when a node cannot have fixed shapes, so it must run on the host, between clusters."""

    def __init__(self, node: Node, cause: str) -> None:
        super().__init__(f"node {node.name!r} ({node.op}) {cause}")
        self.node = node


class Composite(Op):
    """An op written in other ops, which give it a host kernel, a lowering and a gradient."""

    def expand(self, g: Expansion, node: Node, *inputs: Expr) -> Expr | list[Expr]:
        """Build the node's results from core ops."""
        raise NotImplementedError

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        g = Expansion(inputs, on_host=True)
        return [g.value(x) for x in g.expand(node, g.parameters)]


class Expansion:
    """A graph of core ops under construction for given arguments, with constant folding.

    With `on_host`, every value can be computed. Otherwise only those that follow from constants
    and small integer arguments can.
    """

    def __init__(self, arguments: Sequence[Array], on_host: bool) -> None:
        self.builder = Builder()
        self.on_host = on_host
        self._arguments = arguments
        self.parameters = [self.placeholder(TensorType.of(x)) for x in arguments]
        self._positions = {x.tensor: position for position, x in enumerate(self.parameters)}
        self.constants: dict[Symbol, np.ndarray] = {}
        self._values: dict[Symbol, np.ndarray] = {}
        # The arguments whose values were read, mapped to the first node that needed each.
        self.static_arguments: dict[int, Node] = {}
        # The nodes that are being expanded, outermost first.
        self._nodes: list[Node] = []
        # Whether every run-time check so far in the open body passes. None stands for true.
        self.checks_pass: Expr | None = None
        # How many gradients are being taken of what is being built, and the custom rules met.
        self.differentiating = 0
        self.custom_gradients: list[Function] = []

    def placeholder(self, type_: TensorType) -> Expr:
        return Expr(self, self.builder.placeholder(type_))

    def constant(self, value: np.ndarray) -> Expr:
        """A constant. A large one becomes a parameter, whose value is in `constants`."""
        if value.nbytes <= EMBEDDED_BYTES:
            tensor = self.builder.const(value)
        else:
            tensor = self.builder.placeholder(TensorType.of(value), depth=0)
        self.constants[tensor] = self._values[tensor] = value
        return Expr(self, tensor)

    def known(self, x: Expr) -> np.ndarray | None:
        """The value of `x`, if it has been folded to a constant."""
        return self.constants.get(x.tensor)

    def outputs(
        self, op: str, inputs: Sequence[Expr], attrs: Mapping[str, Attribute]
    ) -> list[Expr]:
        """Apply a core op, and fold it if its operands are constants and its results no larger."""
        made = self.builder.outputs(op, *[x.tensor for x in inputs], **attrs)
        step = made[0].step
        is_foldable = step.op.is_foldable and not step.op.has_regions
        if is_foldable and all(t in self.constants for t in step.inputs):
            largest = max([MAX_STATIC_ELEMENTS, *(x.size for x in inputs)])
            if all(t.type.size <= largest for t in made):
                return [self.constant(x) for x in _run(step, self.constants)]
        return [Expr(self, tensor) for tensor in made]

    def value(self, x: Expr) -> np.ndarray:
        """Compute `x` now, which specialises the graph to the arguments that it depends on."""
        values, pending = self._values, [x.tensor]
        while pending:
            tensor = pending[-1]
            step = tensor.step
            if tensor in values:
                pending.pop()
            elif tensor in self._positions:
                values[tensor] = self._argument(self._positions[tensor])
            elif step.node.op == PLACEHOLDER or (step.op.has_regions and not self.on_host):
                raise NotStatic(self._nodes[-1], "needs a value that a loop or a branch computes")
            elif missing := [t for t in step.inputs if t not in values]:
                pending += missing
            else:
                values.update(zip(step.outputs, _run(step, values), strict=True))
        return values[x.tensor]

    def _argument(self, position: int) -> np.ndarray:
        if isinstance(self._arguments[position], TensorType):
            raise NotStatic(self._nodes[-1], "needs a value that is on a device")
        value = np.asarray(self._arguments[position])
        if not self.on_host:
            if value.dtype.kind not in "biu" or value.size > MAX_STATIC_ELEMENTS:
                raise NotStatic(self._nodes[-1], "needs a value that depends on the data")
            self.static_arguments.setdefault(position, self._nodes[-1])
        return value

    def require(self, condition: Expr, complaint: str) -> None:
        """Check a condition, and raise `ValueError` with the complaint if it is false.

        Compiled code only notes a failure. The host then runs the cluster, and raises.
        """
        if self.on_host or self.known(condition) is not None:
            if not self.value(condition).all():
                raise ValueError(complaint)
        else:
            self.add_check(condition.reduce("All", range(condition.ndim)))

    def add_check(self, passes: Expr) -> None:
        """Add a bool scalar to the run-time checks of the open body."""
        self.checks_pass = passes if self.checks_pass is None else self.checks_pass & passes

    def call(self, function: Function, arguments: Sequence[Expr]) -> list[Expr]:
        """Inline a function, expanding each of its nodes."""
        return evaluate(function, arguments, self.expand)

    def expand(self, node: Node, inputs: Sequence[Expr]) -> list[Expr]:
        """The results of one node, in core ops."""
        op = lookup(node)
        if node.op == "Const":
            return [self.constant(node.attr("value", np.ndarray))]
        if self.differentiating and _has_lost_gradient(node):
            inputs = [x.op("PreventGradient") if x.dtype.kind == "f" else x for x in inputs]
        if node.op == "Identity":
            return list(inputs)
        if isinstance(op, Call):
            return self.call(node.attr("function", Function), inputs)
        with self._inside(node, inputs):
            if isinstance(op, Composite):
                return as_list(op.expand(self, node, *inputs))
            return self.outputs(node.op, inputs, node.attrs)

    @contextmanager
    def _inside(self, node: Node, inputs: Sequence[Expr]) -> Iterator[None]:
        """Attribute to the node all that is built, and any error."""
        self._nodes.append(node)
        self.builder.location = node.location
        try:
            yield
        except NodeError:
            raise
        except (ValueError, IndexError, ArithmeticError, MemoryError) as error:
            raise NodeError(node, inputs, error) from None
        finally:
            self._nodes.pop()

    def body(self, build: Callable[[], list[Expr]]) -> tuple[list[Expr], Expr | None]:
        """Call `build` inside a loop or a branch. Returns its results and that body's checks."""
        outer, self.checks_pass = self.checks_pass, None
        self.builder.enter_body()
        try:
            return build(), self.checks_pass
        finally:
            self.builder.leave_body()
            self.checks_pass = outer


def _has_lost_gradient(node: Node) -> bool:
    """Whether the node had a custom gradient, of which a GraphDef keeps only the name."""
    name = node.optional_attr("_gradient_op_type", str)
    return name is not None and not name.startswith("PartitionedCall")


class NodeError(GraphError):
    """The error for a node that cannot take its inputs, which names the node and their types."""

    def __init__(self, node: Node, inputs: Sequence[Any], cause: Exception | str) -> None:
        types = ", ".join(str(TensorType.of(x)) for x in inputs)
        # An inner op's complaint names a node that the user never made.
        text = str(cause).rpartition("): ")[2] if isinstance(cause, GraphError) else str(cause)
        super().__init__(f"node {node.name!r} ({node.op}) cannot take ({types}): {text}")


class Interpreter:
    """The `Host` for constant folding, which runs every node with its host kernel."""

    def __init__(self) -> None:
        self.state: dict[object, Any] = {}

    def call(self, function: Function, arguments: Sequence[Array]) -> list[Array]:
        return evaluate(function, arguments, lambda node, xs: lookup(node).run(node, self, *xs))


def _run(step: Step, values: Mapping[Symbol, np.ndarray]) -> list[np.ndarray]:
    with np.errstate(all="ignore"):
        results = step.op.run(step.node, Interpreter(), *[values[t] for t in step.inputs])
    return [np.asarray(result) for result in as_list(results)]
