"""The map from a code object to its syntax tree, and the regions that are cut from that tree.

Source is trusted only if it compiles to the very code that is running.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from types import CodeType, FunctionType
from typing import Literal, NamedTuple

from xla_launch.frontends.numpy.source import fragments, holders, syntax
from xla_launch.frontends.numpy.source.bytecode import inner_definitions, nested_code
from xla_launch.frontends.numpy.source.collecting import Collection
from xla_launch.frontends.numpy.source.fragments import SourceFile
from xla_launch.frontends.numpy.source.liveness import Liveness
from xla_launch.frontends.numpy.source.switch import HookSwitch
from xla_launch.frontends.numpy.source.syntax import FunctionNode, Summary

RegionKind = Literal["loop", "function", "statements"]
CodeKey = tuple[str, int]
Definitions = dict[CodeKey, "Definition"]


class FunctionSyntax:
    """A `def` or a lambda, with cached facts about its body."""

    def __init__(self, node: FunctionNode) -> None:
        self.node = node

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return self.node.body

    @cached_property
    def summary(self) -> Summary:
        return syntax.summarize(self.body)

    @cached_property
    def local_names(self) -> frozenset[str]:
        bound = self.summary.bound.union(syntax.parameter_names(self.node))
        return frozenset(bound - self.summary.declared)

    @property
    def is_generator(self) -> bool:
        return self.summary.has(ast.Yield, ast.YieldFrom)

    @cached_property
    def is_opaque(self) -> bool:
        """Whether it looks at its own frame, or has names that Python mangles."""
        summary = self.summary
        is_mangled = any(map(syntax.is_private, summary.bound | summary.read))
        return is_mangled or not summary.frame_readers <= self.local_names


class Definition(FunctionSyntax):
    """A function's syntax and its uninstrumented code."""

    def __init__(self, node: FunctionNode, code: CodeType) -> None:
        super().__init__(node)
        self.code = code

    @cached_property
    def cell_names(self) -> frozenset[str]:
        """The variables that this function shares with an inner or an outer one."""
        own = self.local_names.intersection(self.code.co_cellvars)
        return own.union(self.code.co_freevars) - {"__class__"}

    @cached_property
    def liveness(self) -> Liveness:
        return Liveness(self.body)


@dataclass(frozen=True, eq=False)
class Region:
    """The unit of compilation: a loop, a function body or a run of statements.

    At module level it has no `definition`. `switch` belongs to the enclosing function, and is told
    whenever the region's hook is turned off or on. A loop that is a comprehension has its
    `collection`, and its one statement is that expression.
    """

    kind: RegionKind
    statements: Sequence[ast.stmt]
    definition: Definition | None
    file: str
    switch: HookSwitch = field(default_factory=HookSwitch)
    collection: Collection | None = None


class Located(NamedTuple):
    """A function's source: its file, a module that defines it, and the definitions found."""

    file: SourceFile
    tree: ast.Module
    definitions: Definitions


# Keyed by identity, since code objects from different files can be equal. Each entry keeps the
# code of its key alive.
_ORIGINALS: dict[int, tuple[CodeType, CodeType]] = {}
_DEFINITIONS: dict[int, Definition] = {}


def code_key(code: CodeType) -> CodeKey:
    return code.co_name, code.co_firstlineno


def node_key(node: FunctionNode) -> CodeKey:
    """Return the key that `code_key` gives for the code of this function."""
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(item.lineno for item in node.decorator_list)])


def find_definitions(tree: ast.Module, originals: Iterable[CodeType]) -> Definitions:
    """Pair the functions in the tree with their code objects.

    Two lambdas on one line cannot be told apart, and are left out.
    """
    codes = {code_key(code): code for code in originals}
    found: dict[CodeKey, list[FunctionNode]] = {}
    has_lambdas = any(name == "<lambda>" for name, _ in codes)
    for node in ast.walk(tree) if has_lambdas else _statements(tree):
        if isinstance(node, FunctionNode):
            found.setdefault(node_key(node), []).append(node)
    return {
        key: Definition(nodes[0], codes[key])
        for key, nodes in found.items()
        if len(nodes) == 1 and key in codes
    }


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    for owner, name in syntax.statement_lists(node):
        for statement in getattr(owner, name):
            yield statement
            yield from _statements(statement)


def register_original(code: CodeType, original: CodeType) -> None:
    """Record that `code` is `original` with hooks or a prefix, in it or in its inner functions."""
    if id(code) not in _ORIGINALS:
        holders.note_parent(code)
    _ORIGINALS[id(code)] = code, original


def with_inner_code(original: CodeType, change: Callable[[CodeType], CodeType]) -> CodeType:
    """Return the code with `change` applied to each function and class that it defines."""
    changed = {id(x): new for x in inner_definitions(original) if (new := change(x)) is not x}
    if not changed:
        return original
    code = original.replace(co_consts=tuple([changed.get(id(x), x) for x in original.co_consts]))
    register_original(code, original)
    return code


def original_code(code: CodeType) -> CodeType:
    """Return the code as Python compiled it, without hooks, for other compilers and picklers."""
    return _ORIGINALS[id(code)][1] if id(code) in _ORIGINALS else code


def original_code_of(function: FunctionType) -> CodeType:
    """Return a function's original code, which a guard can rely on while hooks come and go."""
    return original_code(function.__code__)


def register_definition(definition: Definition) -> None:
    """Cache a definition for `definition_of`."""
    _DEFINITIONS.setdefault(id(definition.code), definition)


def definition_of(code: CodeType) -> Definition | None:
    """Return the code's definition, or None if no source can be found that compiles to it."""
    code = original_code(code)
    if id(code) not in _DEFINITIONS and (located := locate(code)):
        register_definition(located.definitions[code_key(code)])
    return _DEFINITIONS.get(id(code))


def locate(
    code: CodeType, may_parse: Callable[[SourceFile], bool] = lambda file: True
) -> Located | None:
    """Find and parse the source of `code`.

    The whole file is parsed only if the function's own lines do not compile to `code`, and
    `may_parse` allows it.
    """
    for file in fragments.versions(code.co_filename):
        tree = _fragment(file, code)
        if tree is None and may_parse(file):
            tree = _enclosing_statement(file, code)
        definitions = find_definitions(tree, (code, *nested_code(code))) if tree else {}
        if tree and code_key(code) in definitions:
            return Located(file, tree, definitions)
    return None


def _fragment(file: SourceFile, code: CodeType) -> ast.Module | None:
    """Parse only the function's own lines. Return None unless they compile to `code`."""
    if code.co_name == "<lambda>":
        return None
    try:
        tree = file.fragment(code)
        module = fragments.compile_quietly(tree, file.name, fragments.future_flags(code))
    except (SyntaxError, ValueError):
        return None
    return tree if any(_same_code(inner, code) for inner in nested_code(module)) else None


def _enclosing_statement(file: SourceFile, code: CodeType) -> ast.Module | None:
    """Parse the whole file, and return the top-level statement that compiles to `code`, if any."""
    parsed = _parse(file, fragments.future_flags(code))
    twin = parsed[1].get(code_key(code)) if parsed else None
    if twin is None or not _same_code(twin.code, code):
        return None
    later = (s for s in file.tree.body if (s.end_lineno or s.lineno) >= code.co_firstlineno)
    return ast.Module([next(later)], [])


def parse_file(filename: str) -> tuple[ast.Module, Definitions] | None:
    """Return the tree and the definitions of the first version of the file that compiles."""
    return next(filter(None, (_parse(file, 0) for file in fragments.versions(filename))), None)


@lru_cache(maxsize=64)
def _parse(file: SourceFile, flags: int) -> tuple[ast.Module, Definitions] | None:
    module = file.compiled(flags)
    return (file.tree, find_definitions(file.tree, nested_code(module))) if module else None


def _same_code(a: CodeType, b: CodeType) -> bool:
    # A notebook compiles cells with flags of its own.
    return a == b or (a.co_name == b.co_name and a.replace(co_flags=b.co_flags) == b)


def always_returns(region: Region) -> bool:
    """Whether the region ends its function, so that a launch must give a return value."""
    return region.kind == "function" or isinstance(region.statements[-1], ast.Return)
