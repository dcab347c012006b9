"""Instruments the cells of an IPython shell."""

from __future__ import annotations
import __future__

import ast
import inspect
from types import CodeType
from typing import Any

from xla_launch.activation.import_hook import HOOK
from xla_launch.activation.tracebacks import HiddenFrame
from xla_launch.report.cells import current_shell

__all__ = ["current_shell", "hook_cells"]


def hook_cells(shell: Any) -> None:
    """Extend the shell's compiler, which also serves `%%time`.

    IPython's own way in, an AST transformer, cannot put live objects in the code.
    """
    compiler = type(shell.compile)
    if compiler.__module__ == __name__:
        return

    def call(self: Any, source: object, filename: str, symbol: str, **options: Any) -> CodeType:
        with HiddenFrame():
            code: CodeType = compiler.__call__(self, source, filename, symbol, **options)
        instrumenter = HOOK.instrumenter
        if not (instrumenter and instrumenter.covers_main() and isinstance(source, ast.Module)):
            return code
        if shell.user_ns is not shell.user_global_ns or code.co_flags & inspect.CO_COROUTINE:
            return code
        if filename.startswith("<magic-timeit"):  # Its loop must run every time, to be timed.
            return code
        # An earlier cell's `from __future__ import annotations` holds for this one.
        is_postponed = code.co_flags & __future__.annotations.compiler_flag
        futures = ast.parse("from __future__ import annotations").body if is_postponed else []
        return instrumenter.statements([*futures, *source.body], filename) or code

    members = {"__call__": call, "__module__": __name__}
    shell.compile.__class__ = type(compiler.__name__, (compiler,), members)
