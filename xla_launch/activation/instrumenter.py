"""Hands the user's code to the NumPy front end, with one engine."""

from __future__ import annotations

import ast
import warnings
from functools import cached_property
from types import CodeType
from typing import TYPE_CHECKING

from xla_launch.activation.ownership import DEPENDENCIES, is_library_file, is_within
from xla_launch.metrics.events import Reason, Refusal
from xla_launch.metrics.recorder import RECORDER
from xla_launch.settings import Settings

if TYPE_CHECKING:
    from xla_launch.runtime.engine import Engine

NEVER_INSTRUMENTED = ("xla_launch", *DEPENDENCIES)


class Instrumenter:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings

    @cached_property
    def engine(self) -> Engine:
        from xla_launch.runtime.engine import Engine

        return Engine(self.settings)

    def covers(self, module: str, file: str) -> bool:
        if is_within(module, (*NEVER_INSTRUMENTED, *self.settings.exclude_modules)):
            return False
        return is_within(module, self.settings.include_modules) or not is_library_file(file)

    def source(self, source: bytes, original: CodeType) -> CodeType:
        """The instrumented twin of `original`, which was compiled from `source`."""
        try:
            from xla_launch.frontends.numpy.instrument import instrument

            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(source, original.co_filename)
            return instrument(tree, original.co_filename, self.engine)
        except Exception as error:
            detail = f"the file could not be instrumented: {error!r}"
            RECORDER.refusal(Refusal(Reason.INTERNAL_ERROR, original.co_filename, 1, detail), None)
            return original
