"""The process's one set of hooks, engines and outputs."""

from __future__ import annotations

import atexit
import os

from xla_launch.activation.import_hook import HOOK
from xla_launch.activation.instrumenter import Instrumenter
from xla_launch.activation.outputs import Outputs
from xla_launch.settings import Settings


class Session:
    def __init__(self) -> None:
        self._outputs = Outputs()
        self._pid = os.getpid()
        # Handlers run in reverse order, so this one follows the script's.
        atexit.register(self._finish)

    def enable(self, settings: Settings) -> None:
        self._outputs.start(settings)
        if settings.compile != "never":
            HOOK.instrumenter = Instrumenter(settings)
            HOOK.install()

    def _finish(self) -> None:
        if os.getpid() == self._pid:
            self._outputs.finish()


SESSION = Session()
