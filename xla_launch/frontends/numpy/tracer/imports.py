"""Tracing `import` statements, which for a module that is already loaded only bind names."""

from __future__ import annotations

import ast
import sys
from types import BuiltinFunctionType, ModuleType

from xla_launch.frontends.numpy.source.syntax import excerpt
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.frontends.numpy.symbolic.frames import Frame
from xla_launch.frontends.numpy.symbolic.refusal import unsupported_syntax
from xla_launch.frontends.numpy.symbolic.values import HostValue, Value
from xla_launch.frontends.numpy.tracer import attributes, names
from xla_launch.ownership import is_our_file


def run(t: Trace, frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    """Trace an import."""
    refusal = unsupported_syntax(f"{excerpt(node)} is not compiled", "import it before the loop")

    def loaded(name: str) -> Value:
        module = t.heap.load(_finished_module, HostValue(name))
        if not isinstance(module, HostValue) or module.sample is None:
            raise refusal
        return module

    importer = paths.load(t, t.heap.slot("item", frame.builtins, "__import__"))
    if not isinstance(importer, HostValue) or not _is_standard(importer.sample):
        raise refusal
    t.guards.require_identity(importer)
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            if node.level or not node.module or alias.name == "*":
                raise refusal
            name, value = alias.name, attributes.get(t, loaded(node.module), alias.name)
        else:
            name, *inner = alias.name.split(".")
            loaded(alias.name)
            value = loaded(name)
            for part in inner if alias.asname else ():
                value = attributes.get(t, value, part)
        names.store(t, frame, alias.asname or name, value)


def _is_standard(importer: object) -> bool:
    """Whether it is Python's `__import__`, or ours, which does the same for the script."""
    if type(importer) is BuiltinFunctionType:
        return importer.__name__ == "__import__"
    code = getattr(importer, "__code__", None)
    return code is not None and is_our_file(code.co_filename)


def _finished_module(name: str) -> ModuleType | None:
    """Return the module if importing it would run no code and wait for no other thread."""
    module = sys.modules.get(name)
    if type(module) is not ModuleType:
        return None
    return None if getattr(vars(module).get("__spec__"), "_initializing", False) else module
