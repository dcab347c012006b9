"""The statements that are wrapped around a region, so that a launch can stand in for it.

A hook reaches its site through a constant of the code object, and so adds no global. Validating a
commit, applying it and binding its locals takes no call and no backward jump, which are the only
places where Python runs a signal handler or switches threads: nobody gets in between.
"""

from __future__ import annotations

import ast
import sys
from typing import cast

from xla_launch.frontends.numpy.source import syntax
from xla_launch.frontends.numpy.source.collecting import ComprehensionNode
from xla_launch.frontends.numpy.source.source_map import Region, always_returns

_LOOP = """
for {commit}, {piece} in {site}.drive(ITERABLE, {cells}) if {site}.on else ((None, ITERABLE),):
    if {commit} is not None and True in {commit}.attempt:
        {bindings}
    for TARGET in {take_piece}:
        BODY
    else:
        continue
    break
"""

_BLOCK = """
{run} = {site}.on and {site}.enter({cells})
try:
    if {run} and {run}.commit is not None and True in {run}.commit.attempt:
        {bindings}
    else:
        BODY
finally:
    if {run}:
        {run}.finish()
"""

# The display stays empty, since no call that adds an item is true. The site has the real one.
_DISPLAY = """(
    {left} for __xla_add__, __xla_items__ in [*{site}.begin(None, {cells})] if __xla_add__(){right}
    or {site}.take()
)"""
_BRACKETS = {ast.ListComp: ("[0", "]"), ast.SetComp: ("{0", "}"), ast.DictComp: ("{0: 0", "}")}
# Python runs each chunk of the items in a generator of its own.
_STREAM = "[*{site}.stream(None, lambda {chunk}: {chunk}, None, {cells})].pop()"
STREAM_PARAMETER = "__xla_chunk__"


def loop_hook(
    region: Region, marker: str, body: list[ast.stmt], orelse: list[ast.stmt]
) -> ast.stmt:
    """The loop, rewritten to run the chunks that its site hands out."""
    loop, site = cast(syntax.LoopNode, region.statements[0]), repr(marker)
    if region.definition:
        commit, piece = "__xla_commit__", "__xla_piece__"
        # Forgetting the piece lets `break` close a generator at once, as it does in Python.
        take_piece = f"({piece}, {piece} := None)[0]"
    else:
        commit, piece = f"{site}.chunk['commit']", f"{site}.chunk['piece']"
        take_piece = f"({piece}, {site}.chunk.clear())[0]"
    cells = _cells(region)
    bindings = _bindings(region, commit)
    text = _LOOP.format(
        site=site, commit=commit, piece=piece, take_piece=take_piece, cells=cells, bindings=bindings
    )
    if isinstance(loop, ast.While):
        text = text.replace("ITERABLE", f"{site}.forever").replace("TARGET", piece)
    outer = cast(ast.For, _parse(text, loop.iter if isinstance(loop, ast.For) else loop.test)[0])
    inner = ast.copy_location(cast(ast.For, outer.body[1]), loop)
    if isinstance(loop, ast.For):
        choice = cast(ast.IfExp, outer.iter)
        cast(ast.Call, choice.body).args[0] = loop.iter
        cast(ast.Tuple, cast(ast.Tuple, choice.orelse).elts[0]).elts[1] = loop.iter
        inner.target, inner.body = loop.target, body
    else:
        test = cast(ast.If, _parse("if TEST: pass\nelse: break", loop.test)[0])
        test.test, test.body = loop.test, body
        inner.body = [test]
    outer.orelse = orelse
    return outer


def comprehension_hook(
    region: Region, marker: str, node: ComprehensionNode, consumer: ast.expr | None
) -> ast.expr:
    """The comprehension, rewritten to run the chunks that its site hands out while it is on."""
    first, *others = node.generators
    site, cells = repr(marker), _cells(region)
    # This is where Python reports something that is not iterable.
    place = first.iter if sys.version_info >= (3, 12) else node
    if isinstance(node, ast.GeneratorExp):
        assert consumer
        text = _STREAM.format(site=site, chunk=STREAM_PARAMETER, cells=cells)
        hooked = _expression(text, place)
        start = _starred_call(hooked)
        generate = cast(ast.Lambda, start.args[1])
        clauses = [ast.comprehension(first.target, generate.body, first.ifs, 0), *others]
        generate.body = ast.copy_location(ast.GeneratorExp(node.elt, clauses), node)
        start.args[0], start.args[2] = consumer, first.iter
        return _if_on(hooked, node, marker)
    left, right = _BRACKETS[type(node)]
    text = _DISPLAY.format(left=left, right=right, site=site, cells=cells)
    either = cast(ast.BoolOp, _expression(text, place))
    display = ast.copy_location(cast(ast.ListComp, either.values[0]), node)
    (opening,) = display.generators
    _starred_call(opening.iter).args[0] = first.iter
    add = cast(ast.Call, opening.ifs.pop())
    add.args = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
    ast.copy_location(add, add.args[0] if sys.version_info >= (3, 12) else node)
    items = _expression("__xla_items__.pop()", first.iter)
    *outer, last = ast.comprehension(first.target, items, first.ifs, 0), *others
    display.generators += [*outer, ast.comprehension(last.target, last.iter, [*last.ifs, add], 0)]
    return _if_on(either, node, marker)


def _starred_call(code: ast.expr) -> ast.Call:
    return cast(ast.Call, next(x.value for x in ast.walk(code) if isinstance(x, ast.Starred)))


def _if_on(hooked: ast.expr, written: ast.expr, marker: str) -> ast.expr:
    choice = ast.IfExp(_expression(f"{marker!r}.on", written), hooked, written)
    return ast.copy_location(choice, written)


def with_bypass(hooked: list[ast.stmt], written: list[ast.stmt], marker: str) -> ast.stmt:
    """A statement that runs the `hooked` code while its site is on, and else that as `written`."""
    choice = cast(ast.If, _parse(f"if {marker!r}.on: pass", written[0])[0])
    choice.body, choice.orelse = hooked, written
    return choice


def block_hook(
    region: Region, marker: str, body: list[ast.stmt], depth: int, check: bool
) -> list[ast.stmt]:
    """The statements, rewritten to be skipped whenever their site launches."""
    if check and always_returns(region):
        body = [_with_checked_returns(statement, marker, depth) for statement in body]
    site = repr(marker)
    run = f"__xla_run_{depth}__" if region.definition else f"{site}.run"
    commit = f"{run}.commit"
    bindings = f"return {commit}.value" if always_returns(region) else _bindings(region, commit)
    text = _BLOCK.format(site=site, run=run, cells=_cells(region), bindings=bindings)
    statements = _parse(text, region.statements[0])
    cast(ast.If, cast(ast.Try, statements[1]).body[0]).orelse = body
    return statements


def _with_checked_returns(node: ast.stmt, marker: str, depth: int) -> ast.stmt:
    """A copy in which each `return` shows its value to `--check`."""
    if isinstance(node, ast.Return):
        checked = _parse(f"return {marker!r}.returned(__xla_run_{depth}__, None)", node)[0]
        if node.value:
            cast(ast.Call, cast(ast.Return, checked).value).args[1] = node.value
        return checked
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return node
    node = syntax.shallow_copy(node)
    for holder, name in syntax.statement_lists(node):
        block = [_with_checked_returns(x, marker, depth) for x in getattr(holder, name)]
        setattr(holder, name, block)
    return node


def _bindings(region: Region, commit: str) -> str:
    """The text that copies a commit's values into the frame's local variables."""
    function = region.definition
    plain_locals = function.local_names - function.cell_names if function else frozenset()
    lines = [
        f"if {name!r} in {commit}.locals: {name} = {commit}.locals[{name!r}]"
        for name in sorted(syntax.summarize(region.statements).bound & plain_locals)
    ]
    return "\n        ".join(lines) or "pass"


def _cells(region: Region) -> str:
    """The text of a closure over the function's cells, the only way to reach a running frame's."""
    names = sorted(region.definition.cell_names) if region.definition else []
    return f"lambda: ({', '.join(names)},)" if names else "None"


def _expression(text: str, place: ast.expr) -> ast.expr:
    return cast(ast.Expr, _parse(text, place)[0]).value


def _parse(text: str, place: ast.stmt | ast.expr) -> list[ast.stmt]:
    """The statements in `text`, with every node at the location of `place`."""
    tree = ast.parse(text)
    for node in ast.walk(tree):
        ast.copy_location(node, place)
        # An attribute is read on its last line, where a debugger would stop.
        if isinstance(node, ast.Attribute) and node.end_lineno != node.lineno:
            node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return tree.body
