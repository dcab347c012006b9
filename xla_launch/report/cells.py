"""The cells of an IPython shell, as a report sees them."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xla_launch.report.stacks import RawFrame


def current_shell() -> Any:
    """The running IPython shell, or None."""
    return getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()


def cell_name(file: str) -> str | None:
    """`In[3]` for the file name under which the third cell was compiled, or None for no cell's."""
    name_of = getattr(getattr(current_shell(), "compile", None), "format_code_name", None)
    label = name_of(file) if name_of else None
    return str(label[1]) if label else None


def frames_in_cell(frames: list[RawFrame]) -> list[RawFrame] | None:
    """The frames from the running cell's inwards, or None while the shell waits for input."""
    for position, (_, _, function, _) in enumerate(frames):
        if function in ("InteractiveShell.run_code", "InteractiveShell.safe_execfile"):
            return frames[position + 1 :]
    return None
