"""Exceptions and signals that arrive while our code is running for the script."""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]  # `signal` converts each handler to an enum, slowly.
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import TracebackType
from typing import Any

from xla_launch.ownership import is_our_file, is_users_file


def scripts_part(error: BaseException) -> TracebackType | None:
    """The traceback from the script's signal handler on, if the error came from one."""
    traceback = error.__traceback__
    while traceback and not is_users_file(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    return traceback


def hide_our_frames(error: BaseException) -> None:
    """Drop our frames from the top of the traceback. A bare `raise` does not put them back."""
    traceback = error.__traceback__
    while traceback and is_our_file(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    error.__traceback__ = traceback


@contextmanager
def interrupt_deferred() -> Iterator[None]:
    """Ctrl-C takes effect at the end of the block."""
    handler = _signal.getsignal(_signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    arrived: list[tuple[Any, ...]] = []
    _signal.signal(_signal.SIGINT, lambda *args: arrived.append(args))
    try:
        yield
    finally:
        _signal.signal(_signal.SIGINT, handler)
        for args in arrived[:1]:
            handler(*args)
