"""Generator functions and expressions, rewritten to one plain form for the tracer.

In that form each `yield` is a statement of its own, and there is no `yield from`.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from xla_launch.frontends.numpy.source import syntax
from xla_launch.frontends.numpy.source.collecting import ComprehensionNode, item_of
from xla_launch.frontends.numpy.source.source_map import Definition, FunctionSyntax

# The variable that holds a generator expression's first iterable, as in CPython.
FIRST_ITERABLE = ".0"
_DELEGATED_ITEM = "yield from"
_SCOPES = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)


class MisplacedYield(Exception):
    """A `yield` whose value is used, or that has a handler or a context manager around it."""

    def __init__(self, statement: ast.stmt) -> None:
        self.statement = statement


class PlainGenerator(Definition):
    """A generator in the plain form. If its consumer `may_stop`, each `yield` can also return."""

    def __init__(self, written: FunctionSyntax, may_stop: bool) -> None:
        body = [x for statement in written.body for x in _plain(statement, may_stop)]
        FunctionSyntax.__init__(self, _function(body, written.node))
        self.local_names = written.local_names | {_DELEGATED_ITEM}
        self.cell_names = self.local_names if self.summary.has(*_SCOPES) else frozenset()


def plain_form(written: FunctionSyntax, may_stop: bool) -> PlainGenerator:
    """Return the plain form. It is kept, since hints go by the identity of its nodes."""
    forms: dict[bool, PlainGenerator] = vars(written.node).setdefault("plain_forms", {})
    if may_stop not in forms:
        forms[may_stop] = PlainGenerator(written, may_stop)
    return forms[may_stop]


def as_function(node: ComprehensionNode) -> FunctionSyntax:
    """Return the generator function that yields the items of a comprehension."""
    if "function" not in vars(node):
        element = item_of(node)
        item = ast.copy_location(ast.Expr(ast.Yield(element)), element)
        function = FunctionSyntax(_function([nested_loops(node.generators, item)], node))
        # An assignment expression binds its name in the scope outside.
        targets = syntax.summarize(clause.target for clause in node.generators).bound
        function.local_names = frozenset({FIRST_ITERABLE, *targets})
        vars(node)["function"] = function
    found: FunctionSyntax = vars(node)["function"]
    return found


def nested_loops(clauses: Sequence[ast.comprehension], innermost: ast.stmt) -> ast.For:
    """Return the `for` and `if` statements of a comprehension's clauses, around `innermost`."""
    clause, *rest = clauses
    body = innermost
    if rest:
        body = loop = nested_loops(rest, innermost)
        loop.iter = rest[0].iter
    for test in reversed(clause.ifs):
        body = ast.copy_location(ast.If(test, [body], []), test)
    first = ast.copy_location(ast.Name(FIRST_ITERABLE, ast.Load()), clause.iter)
    return ast.copy_location(ast.For(clause.target, first, [body], []), clause.iter)


def yielding_loops(body: Sequence[ast.stmt]) -> Iterator[syntax.LoopNode]:
    """Yield the loops, at any depth, that have a `yield` inside."""
    for node in body:
        if syntax.summary_of(node).has(ast.Yield):
            if isinstance(node, syntax.LoopNode):
                yield node
            for owner, name in syntax.statement_lists(node):
                yield from yielding_loops(getattr(owner, name))


def _plain(node: ast.stmt, may_stop: bool) -> list[ast.stmt]:
    """Return the statements that stand for `node`."""
    if not _yields(node):
        return [node]
    match node:
        case ast.Expr(ast.Yield(value)) if not (value and _yields(value)):
            # The tracer itself returns. This tells the loops around that they can end early.
            never = ast.If(ast.Constant(False), [ast.copy_location(ast.Return(None), node)], [])
            return [node, ast.copy_location(never, node)] if may_stop else [node]
        case ast.Expr(ast.YieldFrom(source)) if not _yields(source):
            item = ast.Expr(ast.Yield(ast.Name(_DELEGATED_ITEM, ast.Load())))
            body = _plain(ast.copy_location(item, node), may_stop)
            loop = ast.For(ast.Name(_DELEGATED_ITEM, ast.Store()), source, body, [])
            return [ast.copy_location(loop, node)]
        case ast.If(test) | ast.While(test) if not _yields(test):
            return [_with_plain_blocks(node, may_stop)]
        case ast.For(target, source) if not (_yields(target) or _yields(source)):
            return [_with_plain_blocks(node, may_stop)]
    raise MisplacedYield(node)


def _with_plain_blocks(node: ast.stmt, may_stop: bool) -> ast.stmt:
    node = syntax.shallow_copy(node)
    for owner, name in syntax.statement_lists(node):
        setattr(owner, name, [x for inner in getattr(owner, name) for x in _plain(inner, may_stop)])
    return node


def _yields(node: ast.AST) -> bool:
    return syntax.summary_of(node).has(ast.Yield, ast.YieldFrom)


def _function(body: list[ast.stmt], place: ast.AST) -> ast.FunctionDef:
    parameters = ast.arguments([], [], None, [], [], None, [])
    return ast.copy_location(ast.FunctionDef("<generator>", parameters, body, [], None), place)
