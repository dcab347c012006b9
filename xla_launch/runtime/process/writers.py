"""Who else in the process could change the script's data while a launch runs."""

from __future__ import annotations

import sys
import threading
from enum import IntEnum

from xla_launch.ownership import THREAD_PREFIX
from xla_launch.runtime.process.background import BACKGROUND
from xla_launch.runtime.process.signals import has_signal_handlers


class Writers(IntEnum):
    """The kinds of other writer. A thread can do all that a signal handler can."""

    NONE = 0
    SIGNAL_HANDLERS = 1
    THREADS = 2


def other_writers() -> Writers:
    """Find out who could write now. Our own background threads do not count, nor does tqdm's."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]  # This frame would be in a cycle.
    if frames:
        for thread in BACKGROUND.threads:
            frames.pop(thread, None)
    if frames and frames.keys() - {x.ident for x in threading.enumerate() if _is_harmless(x)}:
        return Writers.THREADS
    return Writers.SIGNAL_HANDLERS if has_signal_handlers() else Writers.NONE


def _is_harmless(thread: threading.Thread) -> bool:
    if type(thread).__module__ != "tqdm._monitor":
        return thread.name.startswith(THREAD_PREFIX)
    # It only redraws the bars, but a subclass could do anything then.
    bars = [*thread.tqdm_cls._instances]  # type: ignore[attr-defined]
    return all(type(bar).__module__.startswith("tqdm.") for bar in bars)
