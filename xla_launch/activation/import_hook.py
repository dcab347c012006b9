"""Instruments the user's modules as they are imported."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import CodeType, ModuleType
from typing import TYPE_CHECKING

from xla_launch.activation.tracebacks import hide_frame

if TYPE_CHECKING:
    from xla_launch.activation.instrumenter import Instrumenter


class ImportHook:
    """Lets the other finders find each module, and changes only who loads it."""

    def __init__(self) -> None:
        self.instrumenter: Instrumenter | None = None

    def install(self) -> None:
        if self not in sys.meta_path:
            sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
        for finder in finders[finders.index(self) + 1 :] if self in finders else ():
            if spec := finder.find_spec(name, path, target):
                break
        else:
            return None
        if type(spec.loader) is SourceFileLoader:
            file = spec.loader.path
            if self.instrumenter and self.instrumenter.covers(name, file):
                spec.loader = InstrumentingLoader(name, file)
        return spec


class InstrumentingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        try:
            # Errors, warnings and the .pyc file all come from the ordinary path.
            code = super().get_code(fullname)
        except BaseException as error:
            hide_frame(error)
            raise
        if code is None or HOOK.instrumenter is None:
            return code
        return HOOK.instrumenter.source(self.get_data(self.path), code)


HOOK = ImportHook()
