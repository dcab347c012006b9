"""Guessing whether plain Python code only computes, from the names that it and its callees use.

A wrong guess costs the import of NumPy, or a gain, and changes no result.
"""

from __future__ import annotations

import ast
from collections.abc import Iterable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

from xla_launch.frontends.numpy.source import bytecode, source_map
from xla_launch.frontends.numpy.source.syntax import summarize
from xla_launch.ownership import is_users_file

MAX_FUNCTIONS = 40
_NUMERIC_MODULES = frozenset({
    "_heapq", "_operator", "_random", "bisect", "cmath", "collections", "functools", "heapq",
    "itertools", "math", "operator", "random", "tqdm",
})  # fmt: skip
# The methods of text and of files, and the built-ins that make or read text.
_TEXTUAL = frozenset({*dir(str)} - {*dir(list), "center", "format"}) | {
    "decode", "eval", "exec", "getattr", "hash", "input", "open", "read", "readline", "repr",
    "sleep", "str",
}  # fmt: skip


def only_computes(statements: Sequence[ast.stmt], variables: Mapping[str, Any]) -> bool:
    """Whether the statements do arithmetic, with no text, library or recursion in their way."""
    summary = summarize(statements)
    methods = {x.attr for x in summary.callees if isinstance(x, ast.Attribute)}
    search = _Search(methods)
    is_clear = search.is_clear(summary.read | methods, variables, ())
    return is_clear and (search.has_arithmetic or summary.has(ast.BinOp, ast.AugAssign))


class _Search:
    """Follows names to the user's functions, classes and modules."""

    def __init__(self, methods: set[str]) -> None:
        self.has_arithmetic = False
        self._names = set(methods)
        self._seen: set[FunctionType] = set()

    def is_clear(
        self, names: Iterable[str], variables: Mapping[str, Any], callers: tuple[FunctionType, ...]
    ) -> bool:
        names = set(names)
        self._names |= names
        found = (variables[name] for name in sorted(names) if name in variables)
        return _TEXTUAL.isdisjoint(names - variables.keys()) and all(
            self._is_clear_value(value, callers) for value in found
        )

    def _is_clear_value(self, value: Any, callers: tuple[FunctionType, ...]) -> bool:
        kind = type(value)
        if kind is FunctionType:
            return self._is_clear_function(value, callers)
        if kind is ModuleType:
            if not is_users_file(vars(value).get("__file__") or "<"):
                return _is_numeric(value.__name__)
            members = [vars(value).get(name) for name in sorted(self._names)]
            return all(
                self._is_clear_function(x, callers) for x in members if type(x) is FunctionType
            )
        if kind is BuiltinFunctionType:
            return _is_numeric(value.__module__ or type(value.__self__).__module__)
        if kind in (list, tuple) and value:
            kind = type(value[0])
        cls = value if issubclass(type(value), type) else kind
        members = [x for name, x in vars(cls).items() if name in self._names or name == "__init__"]
        functions = [x for x in members if type(x) is FunctionType and x not in self._seen]
        return all(self._is_clear_function(x, callers) for x in functions)

    def _is_clear_function(self, function: FunctionType, callers: tuple[FunctionType, ...]) -> bool:
        code = source_map.original_code(function.__code__)
        if function in self._seen or len(self._seen) > MAX_FUNCTIONS:
            return function in self._seen and function not in callers
        if not is_users_file(code.co_filename):
            return code.co_name == "__init__" or _is_numeric(function.__module__)
        self._seen.add(function)
        self.has_arithmetic |= bytecode.likely_gain(code) >= bytecode.LikelyGain.ARITHMETIC
        names = [name for part in (code, *bytecode.nested_code(code)) for name in part.co_names]
        return self.is_clear(names, function.__globals__, (*callers, function))


def _is_numeric(module: object) -> bool:
    return type(module) is str and module.partition(".")[0] in _NUMERIC_MODULES
