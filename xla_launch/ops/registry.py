"""The interface of an op, with its traits, and the registry of all ops."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

from xla_launch.graph import Function, GraphError, Node, TensorType
from xla_launch.graph.function import called_functions

if TYPE_CHECKING:
    from xla_launch.ops.builder import Builder, Symbol
    from xla_launch.ops.expressions import Expr
    from xla_launch.ops.lowering import Lowering

# A NumPy array or scalar in a host kernel, a JAX tracer in a lowering.
Array: TypeAlias = Any

# A gradient for each operand, before broadcasting is undone. None and a missing one are zero.
Partials: TypeAlias = "Sequence[Expr | None]"

# The types of a node's operands, or of its results.
TypeList: TypeAlias = Sequence[TensorType]

NANOSECOND = 1e-9
# The `exact_kinds` of an op whose lowering always has the bits of its host kernel.
EVERY_KIND = "biufcV"


class Host(Protocol):
    """What a host kernel may ask of the executor that runs it."""

    # What stateful ops keep from one run to the next.
    state: dict[object, Any]

    def call(self, function: Function, arguments: Sequence[Array]) -> Sequence[Array]: ...


class Op:
    """The definition of an operation: its traits, type rule, host kernel, lowering and gradient.

    A trait is a class attribute that tells other code what it may assume of the op. Each default
    assumes nothing, so an op that omits a trait is optimised less. The exceptions are facts that
    only the op can know and must state: `stateful`, `is_foldable` and `raises_fp_errors`.

    `infer`, `run` and `lower` return one result bare, or all of them in a list.
    """

    name: str
    # Other names by which `exclude_ops` may know it.
    aliases: tuple[str, ...] = ()

    # Traits for clustering.
    compilable = True
    stateful = False
    # Its result stands for a variable, which each reader reads as it runs.
    is_reference = False
    # Free ops (constants, identities) do not count towards the minimum size of a cluster.
    free = False
    # It is a loop or a branch, which is worth a cluster by itself.
    has_regions = False
    # It exchanges values between the devices of a parallel launch.
    is_collective = False

    # The dtype kinds of operands for which the lowering has the very bits of the host kernel, on
    # any CPU. For other operands, exact numerics call NumPy's own code: see `passes/call_out/`.
    exact_kinds = ""

    # Traits for passes.
    # With constant operands, it may be computed while the graph is built.
    is_foldable = True
    is_elementwise = False
    # Computing it again is cheaper than carrying its result through a loop.
    is_rematerializable = False

    # Traits that describe XLA's code for it on the CPU.
    # It may call a library, which needs whole operands and cannot be in a one-kernel loop.
    calls_library = True
    # It reads the parts of whole operands that it needs where they lie, and fuses with nothing.
    reads_in_place = False
    # It is a matrix product, which calls a library when it is large.
    is_contraction = False
    # It reads each operand at its result's own position, so a fused chain goes on through it.
    is_fusible = False
    # It is a reduction whose loop takes in the fused chains of its operands.
    is_fusing_reduction = False
    # Its results are in memory, so no fused chain goes through it.
    is_fusion_boundary = False
    # It only gives its operand another shape. Storing its result would be a needless copy.
    is_view = False
    # It reads a part of its first operand, which the other operands locate.
    is_indexed_read = False
    # Its result is its first operand with a part overwritten, in place where XLA can.
    is_indexed_update = False

    # Traits for placing floating-point checks.
    # NumPy can report overflow, division by zero or an invalid value for float operands.
    # Each such error leaves a NaN or an infinity in the result.
    raises_fp_errors = False
    # If not, an infinite result from finite operands is always a division by zero.
    can_overflow = True
    # The operand whose zero makes an infinite result a division by zero, not an overflow.
    pole_operand: int | None = None
    # The operands in which any NaN or infinity always leaves one in the result
    # (for an elementwise op, at the same position).
    propagates_nan: tuple[int, ...] = ()

    # Compiled nanoseconds for each element of the largest operand or result.
    element_cost = 0.1

    def infer(self, node: Node, *inputs: TensorType) -> TensorType | list[TensorType]:
        """The type rule. It raises `GraphError` for operands that the op cannot take."""
        raise NotImplementedError

    def run(self, node: Node, host: Host, *inputs: Array) -> Array:
        """The host kernel, which computes with NumPy. It never changes its inputs."""
        raise NotImplementedError

    def lower(self, node: Node, xla: Lowering, *inputs: Array) -> Array:
        """The lowering, which computes the same values from JAX tracers."""
        raise NotImplementedError

    def gradient(self, node: Node, dy: Expr, y: Expr, *inputs: Expr) -> Partials:
        """The gradient for each operand as more graph, given the result `y` and its gradient."""
        raise ValueError(f"{self.name} has no gradient")

    def is_named_in(self, names: Collection[str], node: Node | None = None) -> bool:
        """Whether `exclude_ops` with these names rules out the op, or this node of it."""
        return any(name in names for name in (self.name, *self.aliases))

    def callees(self, node: Node, differentiated: bool) -> Iterator[tuple[Function, bool]]:
        """Each function that the node needs, and whether its gradient is taken."""
        return ((function, differentiated) for function in called_functions(node))

    def accepts(self, *inputs: TensorType) -> bool:
        """Whether the lowering gives NumPy's answer for these types, where no error is flagged."""
        return True

    def is_exact(self, *inputs: TensorType) -> bool:
        """Whether the lowering has the bits of the host kernel, where no error is flagged."""
        return bool(self.exact_kinds) and all(t.dtype.kind in self.exact_kinds for t in inputs)

    def error_predicate(self, g: Builder, result: Symbol, *inputs: Symbol) -> Symbol | None:
        """Build a test for where NumPy would warn, raise or differ, with no NaN or infinity.

        The answer is a bool tensor: a scalar, or one that broadcasts to the result's shape.
        None means that this cannot happen.
        """
        return None

    def cost(self, node: Node, inputs: TypeList, outputs: TypeList) -> float:
        """A rough, optimistic estimate of the compiled seconds."""
        elements = max((t.size for t in (*inputs, *outputs)), default=0)
        return (0.5 + elements * self.element_cost) * NANOSECOND

    def slower_compiled(self, node: Node, *inputs: TensorType) -> bool:
        """Whether NumPy is likely to beat XLA's CPU code by more than a launch costs."""
        return False


OPS: dict[str, Op] = {}

OpClass = TypeVar("OpClass", bound=type[Op])


def register(cls: OpClass) -> OpClass:
    """A class decorator that registers an op under the name of its class."""
    register_as(cls.__name__, cls())
    return cls


def register_as(name: str, op: Op) -> None:
    """Register an op under a name that is not its class's."""
    if name in OPS:
        raise ValueError(f"two ops are named {name!r}")
    op.name = name
    OPS[name] = op


def lookup(node: Node) -> Op:
    """The op that a node names."""
    if node.op not in OPS:
        raise GraphError(f"node {node.name!r} has the unknown op {node.op!r}")
    return OPS[node.op]


def as_list(results: Any) -> list[Any]:
    """The results of `infer`, `run` or `lower` as a list, even if there is only one."""
    return results if type(results) is list else [results]
