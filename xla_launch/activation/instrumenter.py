"""Hands the user's code to the NumPy front end. Code that it fails on runs as written.

The front end is imported on first use, since `compile = "never"` does not need it.
"""

from __future__ import annotations

import ast
from types import CodeType, FunctionType

from xla_launch.metrics.events import Reason, Refusal
from xla_launch.metrics.recorder import RECORDER
from xla_launch.ownership import DEPENDENCIES, is_library_file, is_within
from xla_launch.runtime.background import BACKGROUND
from xla_launch.runtime.engine import Engine
from xla_launch.runtime.quiet import no_warnings_on_this_thread
from xla_launch.settings import Settings

NEVER_INSTRUMENTED = ("xla_launch", *DEPENDENCIES)


class Instrumenter:
    """One engine, and the choice of code to give it."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.engine = Engine(settings)

    def resume(self) -> None:
        # A launch would hang in a forked child, which lacks XLA's threads.
        self.engine.enabled = not BACKGROUND.forked

    def covers(self, module: str, file: str) -> bool:
        if is_within(module, (*NEVER_INSTRUMENTED, *self.settings.exclude_modules)):
            return False
        return is_within(module, self.settings.include_modules) or not is_library_file(file)

    def covers_main(self) -> bool:
        """The script is the user's wherever it lies."""
        return "__main__" not in self.settings.exclude_modules

    def source(self, source: bytes, original: CodeType) -> CodeType:
        """The instrumented twin of `original`, which was compiled from `source`."""
        try:
            tree = parse(source)
        except (SyntaxError, RecursionError):
            # The file changed after its .pyc was made, or nests too deeply for a syntax tree.
            return original
        return self.statements(tree.body, original.co_filename) or original

    def statements(self, body: list[ast.stmt], file: str) -> CodeType | None:
        try:
            from xla_launch.frontends.numpy.instrument import instrument

            return instrument(ast.Module(body, []), file, self.engine)
        except Exception as error:
            _record_failure(error, file, body[0].lineno if body else 1)
            return None

    def function(self, function: FunctionType) -> bool:
        """Instrument an existing function, taking it from any other engine."""
        restore(function)
        try:
            from xla_launch.frontends.numpy.instrument import instrument_function

            return instrument_function(function, self.engine)
        except Exception as error:
            _record_failure(error, function.__code__.co_filename, function.__code__.co_firstlineno)
            return False


def original_code(code: CodeType) -> CodeType:
    from xla_launch.frontends.numpy import instrument

    return instrument.original_code(code)


def restore(function: FunctionType) -> None:
    if (original := original_code(function.__code__)) is not function.__code__:
        function.__code__ = original


def parse(source: bytes) -> ast.Module:
    """Silently: the interpreter has already given the warnings for this source."""
    with no_warnings_on_this_thread():
        return ast.parse(source)


def compile_quietly(source: bytes, file: str) -> CodeType:
    with no_warnings_on_this_thread():
        return compile(source, file, "exec", dont_inherit=True)


def _record_failure(error: Exception, file: str, line: int) -> None:
    reason = Reason.TOO_LARGE if isinstance(error, RecursionError) else Reason.INTERNAL_ERROR
    RECORDER.refusal(Refusal(reason, file, line, f"could not be instrumented: {error!r}"), None)
