"""Finding code that cannot run without calling the standard library, which is never compiled.

Names are not resolved, so this is a guess. A wrong one costs a hook, and changes no result.
"""

from __future__ import annotations

import ast
import sys
from collections.abc import Iterable, Sequence

from xla_launch.frontends.numpy.source.syntax import summary_of

_MAY_COMPILE = frozenset({
    "builtins", "cmath", "copy", "csv", "functools", "logging", "math", "operator", "random", "sys",
})  # fmt: skip
FOREIGN_MODULES = sys.stdlib_module_names - _MAY_COMPILE - {"__future__"}
_MAY_NOT_RUN = (ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_SIMPLE = (ast.Assign, ast.AugAssign, ast.AnnAssign, ast.Expr, ast.Return)


class ForeignCalls:
    """The names in one module that lead to the standard library, through imports or functions."""

    def __init__(self, module: Sequence[ast.stmt]) -> None:
        self._names: set[str] = set()
        for node in module:
            if self._names:
                self._names -= summary_of(node).bound
            if isinstance(node, ast.Import | ast.ImportFrom):
                self._names.update(_foreign_names(node))
            elif isinstance(node, ast.FunctionDef) and self.are_certain(node.body):
                self._names.add(node.name)

    def are_certain(self, body: Sequence[ast.stmt]) -> bool:
        """Whether every way through the statements makes such a call. Loops are taken to run."""
        for node in body if self._names else ():
            if self._in_statement(node):
                return True
            if summary_of(node).has(ast.Return, ast.Break, ast.Continue):
                break
        return False

    def _in_statement(self, node: ast.stmt) -> bool:
        if isinstance(node, _SIMPLE):
            return node.value is not None and self._in_expression(node.value)
        if isinstance(node, ast.If):
            both = self.are_certain(node.body) and self.are_certain(node.orelse)
            return both or self._in_expression(node.test)
        return isinstance(node, ast.For | ast.While) and self.are_certain(node.body)

    def _in_expression(self, node: ast.AST) -> bool:
        if isinstance(node, ast.IfExp):
            both = self._in_expression(node.body) and self._in_expression(node.orelse)
            return both or self._in_expression(node.test)
        if isinstance(node, ast.BoolOp):
            return self._in_expression(node.values[0])
        if isinstance(node, ast.Call):
            callee = node.func.value if isinstance(node.func, ast.Attribute) else node.func
            if isinstance(callee, ast.Name) and callee.id in self._names:
                return True
        children = () if isinstance(node, _MAY_NOT_RUN) else ast.iter_child_nodes(node)
        return any(map(self._in_expression, children))


def _foreign_names(node: ast.Import | ast.ImportFrom) -> Iterable[str]:
    """The names that an import binds to the standard library."""
    for alias in node.names:
        module = alias.name if isinstance(node, ast.Import) else (not node.level and node.module)
        if module in FOREIGN_MODULES:
            yield alias.asname or alias.name
