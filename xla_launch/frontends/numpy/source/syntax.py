"""What statements bind, read and call, found without running them."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TypeVar

Node = TypeVar("Node", bound=ast.AST)
FunctionNode = ast.FunctionDef | ast.Lambda
LoopNode = ast.For | ast.While

_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.Compare, ast.AugAssign, ast.Call)
_FRAME_READERS = frozenset({"locals", "vars", "dir", "eval", "exec", "breakpoint"})


@dataclass
class Summary:
    """Facts about a statement or expression. A nested definition counts only for its name.

    - `bound`, `read`: the names that it assigns or deletes, and those that it reads.
    - `declared`: the names in its `global` and `nonlocal` statements.
    - `strings`, `callees`: its string literals, and the expressions that it calls.
    - `frame_readers`: the built-ins, such as `locals`, through which it may see its frame.
    - `kinds`: the types of its syntax nodes.
    - `operations`: the number of its operators and calls.
    """

    bound: set[str] = field(default_factory=set)
    read: set[str] = field(default_factory=set)
    declared: set[str] = field(default_factory=set)
    strings: list[str] = field(default_factory=list)
    callees: list[ast.expr] = field(default_factory=list)
    frame_readers: set[str] = field(default_factory=set)
    kinds: set[type] = field(default_factory=set)
    operations: int = 0

    def absorb(self, other: Summary) -> None:
        self.bound |= other.bound
        self.read |= other.read
        self.declared |= other.declared
        self.strings += other.strings
        self.callees += other.callees
        self.frame_readers |= other.frame_readers
        self.kinds |= other.kinds
        self.operations += other.operations

    def has(self, *kinds: type) -> bool:
        return not self.kinds.isdisjoint(kinds)


def is_private(name: str) -> bool:
    """Whether Python would mangle the name inside a class."""
    return name.startswith("__") and not name.endswith("__")


def summarize(nodes: Iterable[ast.AST]) -> Summary:
    """Return the combined summary of several nodes."""
    total = Summary()
    for node in nodes:
        total.absorb(summary_of(node))
    return total


def summary_of(root: ast.AST) -> Summary:
    """Return the node's summary, which is cached on the node and must not be changed."""
    summary: Summary | None = root.__dict__.get("summary")
    if summary is not None:
        return summary
    summary = root.__dict__["summary"] = Summary()
    pending = [root]
    while pending:
        node = pending.pop()
        if node is not root and isinstance(node, ast.stmt):
            summary.absorb(summary_of(node))
        else:
            summary.kinds.add(type(node))
            pending.extend(_note(node, summary))
    return summary


def _note(node: ast.AST, summary: Summary) -> Iterable[ast.AST]:
    """Add one node to the summary, and return its children that run in the same scope."""
    if isinstance(node, ast.Name):
        if not isinstance(node.ctx, ast.Load):
            summary.bound.add(node.id)
        if not isinstance(node.ctx, ast.Store):
            summary.read.add(node.id)
            if node.id in _FRAME_READERS:
                summary.frame_readers.add(node.id)
        return ()
    if isinstance(node, ast.Constant):
        if isinstance(node.value, str):
            summary.strings.append(node.value)
        return ()
    if isinstance(node, _OPERATIONS):
        summary.operations += 1
        if isinstance(node, ast.Call):
            summary.callees.append(node.func)
            if name := _frame_reader_with_own_namespace(node):
                summary.read.add(name)
                return [*node.args, *node.keywords]
        elif isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
            summary.read.add(node.target.id)
    elif isinstance(node, _DEFINITIONS):
        summary.bound.add(node.name)
        own = set(map(id, node.body))
        if isinstance(node, ast.ClassDef):
            summary.read |= summarize(node.body).read
        return [child for child in ast.iter_child_nodes(node) if id(child) not in own]
    elif isinstance(node, ast.Lambda):
        return [node.args]
    elif isinstance(node, ast.comprehension):
        return [node.iter, *node.ifs]
    elif isinstance(node, ast.Global | ast.Nonlocal):
        summary.declared.update(node.names)
    elif isinstance(node, ast.alias):
        summary.bound.add(node.asname or node.name.partition(".")[0])
    elif isinstance(node, ast.ExceptHandler | ast.MatchAs | ast.MatchStar) and node.name:
        summary.bound.add(node.name)
    elif isinstance(node, ast.MatchMapping) and node.rest:
        summary.bound.add(node.rest)
    return ast.iter_child_nodes(node)


def _frame_reader_with_own_namespace(call: ast.Call) -> str | None:
    """The name of the callee, if it is like `vars(args)`, which is told where to look."""
    if any(isinstance(x, ast.Starred) for x in call.args):
        return None
    match call:
        case ast.Call(ast.Name("vars" | "dir" as name), [_]):
            return name
        case ast.Call(ast.Name("eval" | "exec" as name), [_, namespace, *_]):
            # Any other expression may be None, which stands for the caller's own variables.
            match namespace:
                case ast.Dict() | ast.DictComp() | ast.Attribute(attr="__dict__"):
                    return name
                case ast.Call(ast.Name("dict" | "globals" | "vars")):
                    return name
    return None


def ends_early(loop: LoopNode) -> bool:
    """Whether the loop has a `break` of its own, or a `return`."""
    return summary_of(loop).has(ast.Return) or any(map(_breaks, loop.body))


def _breaks(node: ast.stmt) -> bool:
    """Whether the statement holds a `break` that leaves the loop around it."""
    if isinstance(node, LoopNode):
        return any(map(_breaks, node.orelse))
    inner = (child for owner, name in statement_lists(node) for child in getattr(owner, name))
    return isinstance(node, ast.Break) or any(map(_breaks, inner))


def statement_lists(statement: ast.AST) -> Iterator[tuple[ast.AST, str]]:
    """Yield the places where a compound statement keeps statements, as (owner, field name)."""
    for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
        for name in ("body", "orelse", "finalbody"):
            if getattr(owner, name, None):
                yield owner, name


def shallow_copy(node: ast.stmt) -> ast.stmt:
    """Copy a statement just deeply enough that its lists of statements can be replaced."""
    node = replaced(node)
    for name in ("handlers", "cases"):
        if hasattr(node, name):
            setattr(node, name, [copy.copy(clause) for clause in getattr(node, name)])
    return node


def replaced(node: Node, **fields: object) -> Node:
    """Return a copy of the node with other values for some fields."""
    node = copy.copy(node)
    vars(node).pop("summary", None)
    vars(node).update(fields)
    return node


def parameter_names(function: FunctionNode) -> list[str]:
    a = function.args
    return [p.arg for p in (*a.posonlyargs, *a.args, a.vararg, *a.kwonlyargs, a.kwarg) if p]


def target_names(target: ast.expr) -> set[str]:
    """Return the names that an assignment to `target` is sure to bind."""
    if isinstance(target, ast.Tuple | ast.List):
        return {name for item in target.elts for name in target_names(item)}
    return {target.id} if isinstance(target, ast.Name) else set()


def excerpt(node: ast.AST) -> str:
    """Quote the start of the node's source, for a message."""
    text = ast.unparse(node).partition("\n")[0]
    return f"`{text}`" if len(text) <= 60 else f"`{text[:57]}...`"
