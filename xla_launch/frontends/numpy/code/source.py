"""The syntax tree behind a code object, and the regions that are cut from it."""

from __future__ import annotations

import ast
import linecache
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from types import CodeType
from typing import Literal

from xla_launch.frontends.numpy.code.liveness import Liveness
from xla_launch.frontends.numpy.code.syntax import (
    FunctionNode,
    Summary,
    parameter_names,
    statement_lists,
    summarize,
)

CodeKey = tuple[str, int]


class FunctionSyntax:
    def __init__(self, node: FunctionNode) -> None:
        self.node = node

    @cached_property
    def body(self) -> list[ast.stmt]:
        if isinstance(self.node, ast.Lambda):
            return [ast.copy_location(ast.Return(self.node.body), self.node.body)]
        return self.node.body

    @cached_property
    def summary(self) -> Summary:
        return summarize(self.body)

    @cached_property
    def local_names(self) -> frozenset[str]:
        return frozenset(
            (self.summary.bound | set(parameter_names(self.node))) - self.summary.declared
        )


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
    """Statements that may be replaced by one launch. At module level it has no definition."""

    kind: Literal["loop", "function", "statements"]
    statements: Sequence[ast.stmt]
    definition: Definition | None
    file: str


# Keyed by identity, since code objects from different files can be equal.
_DEFINITIONS: dict[int, tuple[CodeType, Definition]] = {}


def compile_quietly(tree: ast.Module, filename: str) -> CodeType:
    """Python has already shown this file's syntax warnings."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return compile(tree, filename, "exec", dont_inherit=True)


def nested_code(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from nested_code(constant)


def code_key(code: CodeType) -> CodeKey:
    return code.co_name, code.co_firstlineno


def node_key(node: FunctionNode) -> CodeKey:
    if isinstance(node, ast.Lambda):
        return "<lambda>", node.lineno
    return node.name, min([node.lineno, *(item.lineno for item in node.decorator_list)])


def find_definitions(tree: ast.Module, original: CodeType) -> dict[CodeKey, Definition]:
    """The module's functions. Two lambdas on one line cannot be told apart, and are left out."""
    codes = {code_key(code): code for code in nested_code(original)}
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
    for owner, name in statement_lists(node):
        for statement in getattr(owner, name):
            yield statement
            yield from _statements(statement)


def remember(code: CodeType, definition: Definition) -> None:
    _DEFINITIONS[id(code)] = code, definition


def remembered(code: CodeType) -> Definition | None:
    return _DEFINITIONS[id(code)][1] if id(code) in _DEFINITIONS else None


def definition_of(code: CodeType) -> Definition | None:
    """None if there is no source, or if the file no longer compiles to this very code."""
    if known := remembered(code):
        return known
    parsed = parse_file(code.co_filename)
    definition = parsed[1].get(code_key(code)) if parsed else None
    return definition if definition and _same_code(definition.code, code) else None


def _same_code(a: CodeType, b: CodeType) -> bool:
    # A notebook compiles cells with flags of its own.
    return a == b or a.replace(co_flags=b.co_flags) == b


def parse_file(filename: str) -> tuple[ast.Module, dict[CodeKey, Definition]] | None:
    return _parse("".join(linecache.getlines(filename)), filename)


@lru_cache(maxsize=64)
def _parse(text: str, filename: str) -> tuple[ast.Module, dict[CodeKey, Definition]] | None:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            tree = ast.parse(text, filename)
        return tree, find_definitions(tree, compile_quietly(tree, filename))
    except SyntaxError:
        return None
