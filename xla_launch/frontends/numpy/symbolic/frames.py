"""The abstract machine's storage and control state: slots, control-flow paths and call frames."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from xla_launch.frontends.numpy.source.source_map import FunctionSyntax
from xla_launch.frontends.numpy.symbolic.emitter import Condition
from xla_launch.frontends.numpy.symbolic.values import HostValue, Value


class Slot(NamedTuple):
    """A location that holds a value: a local variable, or an entry of an object on the heap.

    `holder` is a `Frame` for a local, and otherwise the `id` of the object. The kinds are:
    - "local": a local variable.
    - "item": an entry of a dict or list, and so also a global or an ordinary attribute.
    - "member": an entry of `__slots__`, or the contents of a cell.
    - "field": a field of an object that the region makes, which is then the `holder` itself.
    - "last": an item at the end of a list that the region appends to.
    """

    kind: Literal["local", "item", "member", "field", "last"]
    holder: Any
    key: Any

    @property
    def stable_key(self) -> object:
        """A key that stays the same when the trace restarts, although frames are made anew."""
        if self.kind == "field":
            return self.holder.serial, self.key
        return (self.holder.call_path, self.key) if self.kind == "local" else self


# Hidden locals: a frame's return value, and whether it returned from inside a compiled loop.
RESULT = ".result"
RETURNED = ".returned"


@dataclass(eq=False)
class ControlPath:
    """A control-flow path through the current loop body: its predicate and its assignments.

    A condition of False marks unreachable code. A slot that is absent holds `PREVIOUS`.
    """

    condition: Condition
    slots: dict[Slot, Value]


@dataclass(eq=False)
class Jumps:
    """The paths that left one iteration of a loop by `break` or `continue`.

    The loop is "unrolled" in line, "compiled" to a `While` op, or "launched": the region's own
    loop, of which each launch runs some iterations.
    """

    kind: Literal["unrolled", "compiled", "launched"]
    breaks: list[ControlPath] = field(default_factory=list)
    continues: list[ControlPath] = field(default_factory=list)


@dataclass(eq=False)
class Frame:
    """A symbolic call frame: the region's own (`is_root`), or that of an inlined call.

    - `definition`: the function's syntax, or None at module level and in a comprehension.
    - `depth`: how many compiled loops were open when the frame was made.
    - `call_path`: the inlined calls that lead here from the region.
    - `cells`: the script's real cell objects, by variable name.
    - `enclosing`: the frame that has the free variables of a comprehension or a `Closure`.
    - `may_return`: False in a run of statements whose hook cannot return from the function.
    - `loops`: the loops that are open in this frame, innermost last.
    - `returns`: the paths that have reached a `return`.
    """

    definition: FunctionSyntax | None
    file: str
    globals: HostValue
    builtins: HostValue
    depth: int = 0
    call_path: tuple[ast.AST, ...] = ()
    cells: dict[str, HostValue] = field(default_factory=dict)
    local_names: frozenset[str] = frozenset()
    enclosing: Frame | None = None
    is_root: bool = False
    may_return: bool = True
    loops: list[Jumps] = field(default_factory=list)
    returns: list[ControlPath] = field(default_factory=list)

    def local(self, name: str) -> Slot:
        return Slot("local", self, name)

    def nested(
        self, depth: int, node: ast.AST, definition: FunctionSyntax | None, names: frozenset[str]
    ) -> Frame:
        """Make the frame of a comprehension or a function that is written inside this one."""
        path = (*self.call_path, node)
        return Frame(
            definition, self.file, self.globals, self.builtins, depth, path, {}, names, self
        )


@dataclass(frozen=True, eq=False)
class Closure(Value):
    """A function that the region itself defines, with the frame of its free variables."""

    node: ast.FunctionDef | ast.Lambda
    frame: Frame
    defaults: dict[str, Value]
