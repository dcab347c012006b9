"""The loops and functions around a line, from the script's source."""

from __future__ import annotations

import ast
from collections.abc import Callable
from typing import Any, NamedTuple

from xla_launch.report.stacks import Line
from xla_launch.runtime.process.warning_filters import no_warnings_on_this_thread

_KINDS: dict[type, str] = {
    **dict.fromkeys((ast.For, ast.AsyncFor, ast.While), "loop"),
    **dict.fromkeys((ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp), "comprehension"),
    ast.FunctionDef: "function",
    ast.Lambda: "function",
    ast.AsyncFunctionDef: "coroutine",
}


class Block(NamedTuple):
    """A loop, a comprehension, a function, a generator or a coroutine."""

    kind: str
    file: str
    first_line: int
    last_line: int

    @property
    def repeats(self) -> bool:
        return self.kind in ("loop", "comprehension")


class Outline:
    """Finds blocks. It parses each file once, and takes one that it cannot parse to have none."""

    def __init__(self, lines_of: Callable[[str], list[str]]) -> None:
        self._lines_of = lines_of
        self._blocks: dict[str, list[Block]] = {}
        self._around: dict[Line, list[Block]] = {}

    def around(self, line: Line) -> list[Block]:
        """The blocks that hold a line and run in its frame, the outermost first."""
        if line not in self._around:
            if line.file not in self._blocks:
                self._blocks[line.file] = self._parse(line.file)
            self._around[line] = [x for x in self._blocks[line.file] if holds(x, line)]
        return self._around[line]

    def _parse(self, file: str) -> list[Block]:
        try:
            with no_warnings_on_this_thread():
                tree = ast.parse("".join(self._lines_of(file)))
            nodes: list[Any] = [x for x in ast.walk(tree) if type(x) in _KINDS]
            return [Block(_kind(x), file, x.lineno, x.end_lineno) for x in nodes]
        except (SyntaxError, ValueError, RecursionError):
            return []


def holds(block: Block, line: Line) -> bool:
    """Whether a running line is in the block. A function is not in the code that defined it."""
    return line.first_line <= block.first_line <= line.line <= block.last_line


def _kind(node: ast.AST) -> str:
    return (
        "generator" if isinstance(node, ast.FunctionDef) and _yields(node) else _KINDS[type(node)]
    )


def _yields(node: ast.AST) -> bool:
    inner = (x for x in ast.iter_child_nodes(node) if not isinstance(x, ast.FunctionDef))
    return isinstance(node, ast.Yield | ast.YieldFrom) or any(map(_yields, inner))
