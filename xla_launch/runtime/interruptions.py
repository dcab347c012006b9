"""Exceptions that a signal raises while our code is running for the script."""

from __future__ import annotations

from types import TracebackType

from xla_launch.ownership import is_users_file


def scripts_part(error: BaseException) -> TracebackType | None:
    """The traceback from the script's signal handler on, if the error came from one."""
    traceback = error.__traceback__
    while traceback and not is_users_file(traceback.tb_frame.f_code.co_filename):
        traceback = traceback.tb_next
    return traceback
