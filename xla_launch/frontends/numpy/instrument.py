"""Choosing the regions of a module, and compiling it with a hook around each."""

from __future__ import annotations

import ast
import copy
import itertools
from collections.abc import Sequence
from types import CodeType, FunctionType

from xla_launch.frontends.numpy.code import source
from xla_launch.frontends.numpy.code.foreign import ForeignCalls
from xla_launch.frontends.numpy.code.source import CodeKey, Definition, Region
from xla_launch.frontends.numpy.code.syntax import (
    shallow_copy,
    statement_lists,
    summarize,
    summary_of,
)
from xla_launch.frontends.numpy.sites import hooks
from xla_launch.frontends.numpy.sites.block_site import BlockSite
from xla_launch.frontends.numpy.sites.loop_site import LoopSite
from xla_launch.frontends.numpy.sites.site import Site
from xla_launch.runtime.engine import Engine

# Python allows 20 nested blocks, and a hook takes up to two.
MAX_HOOK_DEPTH = 16
MIN_FUNCTION_OPERATIONS = 2
MIN_RUN_OPERATIONS = 4

_NUMERIC_MODULES = frozenset({"np", "numpy", "math"})
_NUMERIC_CALLS = frozenset({
    "abs", "all", "any", "astype", "clip", "conj", "copy", "cumsum", "dot", "enumerate", "fill",
    "flatten", "float", "int", "len", "max", "mean", "min", "prod", "range", "ravel", "reshape",
    "std", "sum", "transpose", "var", "zip",
})  # fmt: skip
_NEVER_COMPILED = (
    ast.Try, ast.TryStar, ast.With, ast.Match, ast.Import, ast.ImportFrom, ast.ClassDef,
    ast.FunctionDef, ast.Delete, ast.Global, ast.Nonlocal, ast.JoinedStr,
)  # fmt: skip
_NEVER_COPIED = (ast.For, ast.While, ast.FunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal)


def instrument(tree: ast.Module, filename: str, engine: Engine) -> CodeType:
    """Compile a module with its hooks. The tree is left as it is."""
    original = source.compile_quietly(tree, filename)
    definitions = source.find_definitions(tree, original)
    rewriter = _Rewriter(filename, definitions, engine, tree.body)
    body = rewriter.block(tree.body, None, depth=0, hooked=True)
    try:
        hooked = source.compile_quietly(ast.Module(body, []), filename)
    except SyntaxError:  # The hooks pushed the code past a limit of the compiler.
        hooked = original
    code = _link(hooked, rewriter.sites)
    for inner in source.nested_code(code):
        if definition := definitions.get(source.code_key(inner)):
            source.remember(inner, definition)
    return code


def instrument_function(function: FunctionType, engine: Engine) -> bool:
    """Give an existing function its hooks. False if its source cannot be found."""
    original = original_code(function.__code__)
    parsed = source.parse_file(original.co_filename)
    if not parsed or not source.definition_of(original):
        return False
    key = source.code_key(original)
    # Only the statement around it is compiled again; it gives the closure and the class.
    enclosing = [s for s in parsed[0].body if (s.end_lineno or s.lineno) >= key[1]][:1]
    module = instrument(ast.Module(enclosing, []), original.co_filename, engine)
    for code in source.nested_code(module):
        if source.code_key(code) == key and code.co_freevars == original.co_freevars:
            function.__code__ = code
            source.remember(code, Definition(parsed[1][key].node, original))
            return True
    return False


def original_code(code: CodeType) -> CodeType:
    """The code without hooks, for other compilers and for picklers."""
    definition = source.remembered(code)
    return definition.code if definition else code


def _link(code: CodeType, sites: dict[str, Site]) -> CodeType:
    def linked(constant: object) -> object:
        if isinstance(constant, CodeType):
            return _link(constant, sites)
        return sites.get(constant, constant) if isinstance(constant, str) else constant

    return code.replace(co_consts=tuple(map(linked, code.co_consts)))


class _Rewriter:
    def __init__(
        self,
        file: str,
        definitions: dict[CodeKey, Definition],
        engine: Engine,
        module: list[ast.stmt],
    ) -> None:
        self.file, self.definitions, self.engine = file, definitions, engine
        self.check = engine.settings.check
        self.foreign = ForeignCalls([] if engine.settings.compile == "always" else module)
        # For a report, hopeless code keeps one hook: on its function, or on a top-level loop.
        self.times_hopeless_code = engine.wants_reasons
        self.sites: dict[str, Site] = {}

    def block(
        self, body: Sequence[ast.stmt], owner: Definition | None, depth: int, hooked: bool
    ) -> list[ast.stmt]:
        return [self._statement(statement, owner, depth, hooked) for statement in body]

    def _statement(
        self, node: ast.stmt, owner: Definition | None, depth: int, hooked: bool
    ) -> ast.stmt:
        if isinstance(node, ast.Import | ast.ImportFrom):
            self._note_import(node)
        if isinstance(node, ast.FunctionDef):
            definition = self.definitions.get(source.node_key(node))
            if definition and not definition.summary.is_opaque:
                return self._function(node, definition)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            hooked = False
        hooked = hooked and depth < MAX_HOOK_DEPTH
        is_timed = self.times_hopeless_code and owner is None and depth == 0
        if (
            hooked
            and isinstance(node, ast.While)
            and not is_timed
            and self.foreign.are_certain(node.body)
        ):
            node = copy.copy(node)
            node.body = self._with_runs(node.body, owner, depth + 1)
            return node
        # Even a hopeless `for` loop tells the regions inside it how much work is to come.
        if hooked and (
            isinstance(node, ast.For) or (isinstance(node, ast.While) and not node.orelse)
        ):
            region = Region("loop", [node], owner, self.file)
            marker = self._add(LoopSite(region, self.engine))
            body = self._with_runs(node.body, owner, depth + 2)
            orelse = self.block(node.orelse, owner, depth, True)
            hook = hooks.loop_hook(region, marker, body, orelse)
            is_copyable = not summarize([*node.body, *node.orelse]).has(*_NEVER_COPIED)
            return hooks.with_bypass([hook], [node], marker) if is_copyable else hook
        if not any(statement_lists(node)):
            return node
        node = shallow_copy(node)
        for holder, name in statement_lists(node):
            inner_depth = depth + (not isinstance(node, ast.If))
            setattr(holder, name, self.block(getattr(holder, name), owner, inner_depth, hooked))
        return node

    def _note_import(self, node: ast.Import | ast.ImportFrom) -> None:
        names = (
            [a.name for a in node.names] if isinstance(node, ast.Import) else [node.module or ""]
        )
        if any(name.partition(".")[0] == "jax" for name in names):
            self.engine.user_imports_jax = True

    def _function(self, node: ast.FunctionDef, definition: Definition) -> ast.stmt:
        docstring = node.body[: ast.get_docstring(node, clean=False) is not None]
        statements, summary = node.body[len(docstring) :], definition.summary
        body = self._with_runs(statements, definition, depth=1)
        recursive = any(isinstance(f, ast.Name) and f.id == node.name for f in summary.callees)
        worthwhile = summary.operations >= MIN_FUNCTION_OPERATIONS or summary.has(ast.For)
        if self.foreign.are_certain(statements):
            worthwhile = self.times_hopeless_code and summary.has(ast.While)
        if worthwhile and not recursive:
            region = Region("function", statements, definition, self.file)
            marker = self._add(BlockSite(region, self.engine))
            body = hooks.block_hook(region, marker, body, 0, self.check)
            if not summary.has(*_NEVER_COPIED):
                body = [hooks.with_bypass(body, statements, marker)]
        node = copy.copy(node)
        node.body = [*docstring, *body]
        return node

    def _with_runs(
        self, body: Sequence[ast.stmt], owner: Definition | None, depth: int
    ) -> list[ast.stmt]:
        """The body, with a hook on each run of statements between those that may be foreign."""
        result = []
        for foreign, group in itertools.groupby(body, _may_be_foreign):
            run = list(group)
            straight = [s for s in run if not isinstance(s, ast.For | ast.While)]
            if (
                foreign
                or len(run) == len(body)
                or depth >= MAX_HOOK_DEPTH
                or summarize(straight).operations < MIN_RUN_OPERATIONS
            ):
                result += self.block(run, owner, depth, True)
            else:
                region = Region("statements", run, owner, self.file)
                marker = self._add(BlockSite(region, self.engine))
                result += hooks.block_hook(
                    region, marker, self.block(run, owner, depth + 1, True), depth, self.check
                )
        return result

    def _add(self, site: Site) -> str:
        marker = f"\0xla-launch site {len(self.sites)}"
        self.sites[marker] = site
        return marker


def _may_be_foreign(statement: ast.stmt) -> bool:
    """A guess that only places hooks. The tracer decides what really compiles."""
    summary = summary_of(statement)
    return summary.has(*_NEVER_COMPILED) or not all(map(_looks_numeric, summary.callees))


def _looks_numeric(callee: ast.expr) -> bool:
    last_name = getattr(callee, "attr", None) or getattr(callee, "id", None)
    while isinstance(callee, ast.Attribute):
        callee = callee.value
    return last_name in _NUMERIC_CALLS or getattr(callee, "id", None) in _NUMERIC_MODULES
