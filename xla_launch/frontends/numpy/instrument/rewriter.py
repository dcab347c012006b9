"""Choosing the regions of a module, and compiling it with a hook around each."""

from __future__ import annotations

import ast
import copy
import itertools
import operator
from collections import defaultdict
from collections.abc import Sequence
from types import CodeType, FunctionType
from typing import Any, cast

from xla_launch.frontends.numpy.instrument import hooks
from xla_launch.frontends.numpy.instrument.block_site import BlockSite, BodySite
from xla_launch.frontends.numpy.instrument.comprehension_site import ComprehensionSite
from xla_launch.frontends.numpy.instrument.loop_site import LoopSite
from xla_launch.frontends.numpy.instrument.site import Site
from xla_launch.frontends.numpy.source import source_map, switch, syntax
from xla_launch.frontends.numpy.source.bytecode import imports_jax, inner_definitions, nested_code
from xla_launch.frontends.numpy.source.collecting import Collection, collection_at
from xla_launch.frontends.numpy.source.foreign_calls import ForeignCalls
from xla_launch.frontends.numpy.source.fragments import compile_quietly, future_flags
from xla_launch.frontends.numpy.source.source_map import Definition, Definitions, Located, Region
from xla_launch.frontends.numpy.source.switch import HookSwitch
from xla_launch.frontends.numpy.source.syntax import statement_lists, summarize
from xla_launch.runtime.session import Session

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
_SPLIT_ITERABLES = frozenset({
    "combinations", "combinations_with_replacement", "count", "items", "keys", "list",
    "permutations", "product", "reversed", "set", "sorted", "split", "splitlines", "tolist",
    "trange", "tuple", "values",
})  # fmt: skip
_YIELDS = (ast.Yield, ast.YieldFrom)
_NEVER_COMPILED = (
    ast.Try, ast.TryStar, ast.With, ast.Match, ast.Import, ast.ImportFrom, ast.ClassDef,
    ast.FunctionDef, ast.Delete, ast.Global, ast.Nonlocal, ast.JoinedStr, *_YIELDS,
)  # fmt: skip
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_NEVER_COPIED = (ast.For, ast.While, ast.FunctionDef, ast.ClassDef, ast.Global, ast.Nonlocal)


def instrument(tree: ast.Module, filename: str, session: Session) -> CodeType:
    """Compile a module with the hooks of all its functions. The tree is left as it is."""
    original = compile_quietly(tree, filename)
    session.user_imports_jax |= imports_jax(original)
    definitions = source_map.find_definitions(tree, nested_code(original))
    return _HookRewriter(filename, definitions, session, tree.body).compile(tree, True) or original


def instrument_top_level(tree: ast.Module, filename: str, session: Session) -> CodeType:
    """Compile a module with hooks on the code outside its functions."""
    hooked = _HookRewriter(filename, {}, session, tree.body).compile(tree, True)
    return hooked or compile_quietly(tree, filename)


def instrument_code(original: CodeType, located: Located, session: Session) -> CodeType:
    """A function's code with its hooks, or `original` if there is no place for any."""
    key = source_map.code_key(original)
    context = located.file.context(located.definitions[key].body)
    rewriter = _HookRewriter(original.co_filename, located.definitions, session, context)
    module = rewriter.compile(located.tree, False, future_flags(original))
    for code in nested_code(module) if module and rewriter.sites else ():
        if source_map.code_key(code) == key and code.co_freevars == original.co_freevars:
            return code
    return original


def instrument_function(function: FunctionType, session: Session) -> bool:
    """Give an existing function its hooks. False if its source cannot be found."""
    original = source_map.original_code(function.__code__)
    session.user_imports_jax |= imports_jax(original)
    if located := source_map.locate(original):
        switch.install(function, instrument_code(original, located, session))
    return located is not None


def _link(code: CodeType, sites: dict[str, Site]) -> CodeType:
    """The code with each marker among its constants replaced by the site that it stands for."""

    def linked(constant: object) -> object:
        if isinstance(constant, CodeType):
            if constant.co_varnames == (hooks.STREAM_PARAMETER,):
                constant = _requalified(
                    constant,
                    f"{constant.co_qualname}.<locals>.",
                    constant.co_qualname.removesuffix("<lambda>"),
                )
            return _link(constant, sites)
        return sites.get(constant, constant) if isinstance(constant, str) else constant

    constants = tuple(map(linked, code.co_consts))
    is_same = all(map(operator.is_, constants, code.co_consts))
    return code if is_same else code.replace(co_consts=constants)


def _requalified(code: CodeType, old: str, new: str) -> CodeType:
    """The code with another start to the qualified names inside it, which a hook has changed."""
    inner = [_requalified(x, old, new) if type(x) is CodeType else x for x in code.co_consts]
    return code.replace(co_qualname=code.co_qualname.replace(old, new, 1), co_consts=(*inner,))


def _unhooked(hooked: CodeType, original: CodeType) -> CodeType:
    """A function's code for when its own hooks are off. The functions inside it keep theirs."""
    inner = {source_map.code_key(x): x for x in inner_definitions(hooked) if _has_sites(x)}
    return source_map.with_inner_code(original, lambda x: inner.get(source_map.code_key(x), x))


def _has_sites(code: CodeType) -> bool:
    return any(isinstance(x, Site) for part in (code, *nested_code(code)) for x in part.co_consts)


class _HookRewriter:
    """Rewrites one module's syntax tree, making a site for each region that gets a hook."""

    def __init__(
        self, file: str, definitions: Definitions, session: Session, module: list[ast.stmt]
    ) -> None:
        self.file, self.definitions, self.session = file, definitions, session
        self.check = session.settings.check
        self.foreign = ForeignCalls([] if session.settings.compile == "always" else module)
        # For a report, code that cannot compile keeps one hook: on its function or top-level loop.
        self.times_foreign_code = session.wants_reasons
        self.sites: dict[str, Site] = {}
        self.switches: defaultdict[Definition | None, HookSwitch] = defaultdict(HookSwitch)

    def compile(self, tree: ast.Module, hooks_top_level: bool, flags: int = 0) -> CodeType | None:
        """The module's code with its hooks, or None if Python cannot compile that."""
        body = self.block(tree.body, None, depth=0, hooked=hooks_top_level)
        try:
            module = _link(compile_quietly(ast.Module(body, []), self.file, flags), self.sites)
        except SyntaxError:  # The hooks pushed the code past a limit of the compiler.
            return None
        for code in nested_code(module) if self.definitions else ():
            if definition := self.definitions.get(source_map.code_key(code)):
                source_map.register_definition(definition)
                source_map.register_original(code, definition.code)
                if definition in self.switches:
                    self.switches[definition].connect(code, _unhooked(code, definition.code))
        return module

    def block(
        self, body: Sequence[ast.stmt], owner: Definition | None, depth: int, hooked: bool
    ) -> list[ast.stmt]:
        return [self._statement(statement, owner, depth, hooked) for statement in body]

    def _statement(
        self, node: ast.stmt, owner: Definition | None, depth: int, hooked: bool
    ) -> ast.stmt:
        """The statement with hooks on its loops and functions. `depth` counts enclosing blocks."""
        if isinstance(node, ast.FunctionDef):
            definition = self.definitions.get(source_map.node_key(node))
            if definition and not definition.is_opaque:
                return self._function(node, definition)
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            if not self.definitions:
                return node
            hooked = False
        hooked = hooked and depth < MAX_HOOK_DEPTH
        if hooked and isinstance(node, syntax.LoopNode) and syntax.summary_of(node).has(*_YIELDS):
            body = self._with_runs(node.body, owner, depth + 1)
            return syntax.replaced(
                node, body=body, orelse=self.block(node.orelse, owner, depth, True)
            )
        is_timed = self.times_foreign_code and owner is None and depth == 0
        may_skip_hook = hooked and not is_timed
        if may_skip_hook and isinstance(node, ast.While) and self.foreign.are_certain(node.body):
            node = copy.copy(node)
            node.body = self._with_runs(node.body, owner, depth + 1)
            return node
        # Even a `for` loop that cannot compile tells the regions inside it how much is to come.
        if hooked and (
            isinstance(node, ast.For) or (isinstance(node, ast.While) and not node.orelse)
        ):
            region, marker = self._add_site("loop", [node], owner, LoopSite)
            body = self._loop_body(node, cast(LoopSite, self.sites[marker]), owner, depth + 2)
            orelse = self.block(node.orelse, owner, depth, True)
            hook = hooks.loop_hook(region, marker, body, orelse)
            is_copyable = not summarize([*node.body, *node.orelse]).has(*_NEVER_COPIED)
            return hooks.with_bypass([hook], [node], marker) if is_copyable else hook
        if isinstance(node, _SIMPLE) and node.value and hooked:
            value = self._expression(node.value, owner)
            return node if value is node.value else syntax.replaced(node, value=value)
        if not any(statement_lists(node)):
            return node
        node = syntax.shallow_copy(node)
        for holder, name in statement_lists(node):
            inner_depth = depth if isinstance(node, ast.If) else depth + 1
            setattr(holder, name, self.block(getattr(holder, name), owner, inner_depth, hooked))
        return node

    def _expression(self, node: Any, owner: Definition | None) -> Any:
        """The expression with hooks on the comprehensions that run in its own scope."""
        if isinstance(node, list):
            items = [self._expression(item, owner) for item in node]
            return node if all(map(operator.is_, items, node)) else items
        if not isinstance(node, ast.expr | ast.keyword) or isinstance(node, ast.Lambda):
            return node
        if not syntax.summary_of(node).has(*_COMPREHENSIONS):
            return node
        collection = collection_at(node)
        if isinstance(node, _COMPREHENSIONS):
            first, *others = node.generators
            first = syntax.replaced(first, iter=self._expression(first.iter, owner))
            node = syntax.replaced(node, generators=[first, *others])
        else:
            parts = {name: self._expression(x, owner) for name, x in ast.iter_fields(node)}
            node = syntax.replaced(node, **parts)
        if collection is None:
            return node
        statement = ast.copy_location(ast.Expr(collection.node), collection.node)
        region, marker = self._add_site("loop", [statement], owner, ComprehensionSite, collection)
        if isinstance(node, ast.Call):
            hook = hooks.comprehension_hook(region, marker, node.args[0], node.func)  # type: ignore[arg-type]
            return syntax.replaced(node, args=[hook, *node.args[1:]])
        return hooks.comprehension_hook(region, marker, node, None)

    def _function(self, node: ast.FunctionDef, definition: Definition) -> ast.stmt:
        """The `def` with hooks inside it, and one around its body if that may be worth it."""
        docstring = [] if ast.get_docstring(node, clean=False) is None else node.body[:1]
        statements, summary = node.body[len(docstring) :], definition.summary
        body = self._with_runs(statements, definition, depth=1)
        recursive = any(isinstance(f, ast.Name) and f.id == node.name for f in summary.callees)
        worthwhile = summary.operations >= MIN_FUNCTION_OPERATIONS or summary.has(ast.For)
        if self.foreign.are_certain(statements):
            worthwhile = self.times_foreign_code and summary.has(ast.While)
        if worthwhile and not (recursive or definition.is_generator):
            region, marker = self._add_site("function", statements, definition)
            body = hooks.block_hook(region, marker, body, 0, self.check)
            if not summary.has(*_NEVER_COPIED):
                body = [hooks.with_bypass(body, statements, marker)]
        node = copy.copy(node)
        node.body = [*docstring, *body]
        return node

    def _loop_body(
        self, loop: syntax.LoopNode, site: LoopSite, owner: Definition | None, depth: int
    ) -> list[ast.stmt]:
        """The body with its hooks. It is a region if the loop may go over a generator."""
        is_region = (
            isinstance(loop, ast.For)
            and _may_make_generator(loop.iter)
            and summarize(loop.body).operations >= MIN_RUN_OPERATIONS
            and not self.foreign.are_certain(loop.body)
        )
        if not is_region or depth >= MAX_HOOK_DEPTH:
            return self._with_runs(loop.body, owner, depth)
        region, marker = self._add_site("statements", loop.body, owner, BodySite)
        site.body_site = cast(BodySite, self.sites[marker])
        body = self._with_runs(loop.body, owner, depth + 1)
        return hooks.block_hook(region, marker, body, depth, self.check)

    def _with_runs(
        self, body: Sequence[ast.stmt], owner: Definition | None, depth: int
    ) -> list[ast.stmt]:
        """The body, with a hook on each run of statements between those that may be foreign."""
        result = []
        for foreign, group in itertools.groupby(body, _may_be_foreign):
            run = list(group)
            straight = [s for s in run if not isinstance(s, ast.For | ast.While)]
            is_slight = summarize(straight).operations < MIN_RUN_OPERATIONS
            if foreign or is_slight or len(run) == len(body) or depth >= MAX_HOOK_DEPTH:
                result += self.block(run, owner, depth, True)
            else:
                region, marker = self._add_site("statements", run, owner)
                hooked = self.block(run, owner, depth + 1, True)
                result += hooks.block_hook(region, marker, hooked, depth, self.check)
        return result

    def _add_site(
        self,
        kind: source_map.RegionKind,
        statements: list[ast.stmt],
        owner: Definition | None,
        site: type[Site] = BlockSite,
        collection: Collection | None = None,
    ) -> tuple[Region, str]:
        """Make a region and its site. The string constant stands for the site until `_link`."""
        region = Region(kind, statements, owner, self.file, self.switches[owner], collection)
        marker = f"\0xla-launch site {len(self.sites)}"
        self.sites[marker] = site(region, self.session)
        return region, marker


def _may_be_foreign(statement: ast.stmt) -> bool:
    """Guess whether a statement cannot be compiled. It only places hooks: the tracer decides."""
    summary = syntax.summary_of(statement)
    return summary.has(*_NEVER_COMPILED) or not all(map(_looks_numeric, summary.callees))


def _may_make_generator(node: ast.expr) -> bool:
    """Guess whether an expression may give something that a loop cannot split into chunks."""
    if not isinstance(node, ast.Call):
        return isinstance(node, ast.GeneratorExp | ast.Name | ast.Attribute)
    name = getattr(node.func, "attr", None) or getattr(node.func, "id", None)
    if name in ("enumerate", "tqdm", "zip"):
        return any(map(_may_make_generator, node.args))
    return name not in _SPLIT_ITERABLES and not _looks_numeric(node.func)


def _looks_numeric(callee: ast.expr) -> bool:
    last_name = getattr(callee, "attr", None) or getattr(callee, "id", None)
    while isinstance(callee, ast.Attribute):
        callee = callee.value
    return last_name in _NUMERIC_CALLS or getattr(callee, "id", None) in _NUMERIC_MODULES
