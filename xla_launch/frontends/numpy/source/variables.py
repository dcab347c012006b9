"""Reading a running function's local variables."""

from __future__ import annotations

import inspect
import sys
from types import FrameType
from typing import Any


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's local variables. A module or a class has none."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    variables = dict(view)
    if sys.version_info < (3, 13):
        view.clear()  # The frame keeps this snapshot, which would keep old arrays alive.
    return variables
