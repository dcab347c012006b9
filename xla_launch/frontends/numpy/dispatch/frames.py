"""Reading a running frame's variables."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from xla_launch.frontends.numpy.state.numpy_settings import numpy_settings

# A function that closes over a frame's cells, if it has any.
Cells = Callable[[], object] | None


def locals_of(frame: FrameType) -> dict[str, Any]:
    """A copy of a function's local variables. A module or a class has none."""
    if not frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        return {}
    view = frame.f_locals
    variables = dict(view)
    if sys.version_info < (3, 13):
        view.clear()  # The frame keeps this snapshot, which would keep old arrays alive.
    return variables


def inputs_of(frame: FrameType, cells: Any, description: Any) -> tuple[Any, ...]:
    """The arguments of a guard. `cells` is a function that closes over the frame's cells."""
    by_name = cells and dict(zip(cells.__code__.co_freevars, cells.__closure__, strict=True))
    return locals_of(frame), frame.f_globals, by_name, (description,), numpy_settings().errors
