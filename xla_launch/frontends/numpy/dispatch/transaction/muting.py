"""Letting Python run an iteration again, after one of its replayed effects has raised.

The script must get the error at its own line, with the state of that moment, and only Python can
make that state. But the operations before the failure have happened, and the one that failed may
have happened in part. So stand-ins take the place of those methods: they swallow what was written,
and raise the error in place of the last.
"""

from __future__ import annotations

import ctypes
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial
from typing import Any

from xla_launch.frontends.numpy.rules.output.effects import Operation
from xla_launch.frontends.numpy.rules.output.streams import write_method_of
from xla_launch.frontends.pause import PAUSE
from xla_launch.runtime.process.signals import hide_our_frames


class Muting:
    """The stand-ins for some operations, of which the last has raised `error`, if there is one."""

    def __init__(
        self,
        operations: Sequence[Operation],
        error: BaseException | None,
        csv_writers: Sequence[object],
    ) -> None:
        self._expected = deque[Any](getattr(method, "func", method) for method, *_ in operations)
        self._error = error
        self._csv_writers = {id(writer): writer for writer in csv_writers}.values()
        self._undo = ExitStack()
        # A writer only borrows its method for a call, in which a stand-in may take itself away.
        self._csv_stand_ins: list[object] = []

    def start(self) -> None:
        """Put the stand-ins in place. Nothing is launched until they are gone."""
        PAUSE.depth += 1
        self._undo.callback(_resume_launches)
        for method in set(self._expected):
            self._replace(method.__self__, method.__name__, partial(self._stand_in, method))
        for writer in self._csv_writers:
            self._redirect(writer)

    def stop(self) -> None:
        """Take them away, if the error has not done that."""
        self._restore()
        self._csv_stand_ins.clear()

    def _restore(self) -> None:
        self._error = None
        self._undo.close()

    def _stand_in(self, method: Any, /, *args: Any, **keywords: Any) -> Any:
        try:
            is_expected = bool(self._expected) and self._expected.popleft() == method
            if is_expected and self._expected:
                return None
            error = self._error if is_expected else None
            self._restore()
            if error is None:
                return None if is_expected else method(*args, **keywords)
            hide_our_frames(error)
            raise error
        except BaseException as raised:
            error = None  # The traceback would refer to it through this frame.
            hide_our_frames(raised)
            raise

    def _replace(self, holder: Any, name: str, stand_in: object) -> None:
        """Hide a method behind an attribute. `print` and `logging` look it up for each write."""
        if name in vars(holder):
            self._undo.callback(setattr, holder, name, vars(holder)[name])
        else:
            self._undo.callback(delattr, holder, name)
        setattr(holder, name, staticmethod(stand_in))  # type: ignore[arg-type]

    def _redirect(self, writer: object) -> None:
        """Swap the `write` method that a `csv.writer` holds, for which it has no attribute."""
        write = write_method_of(writer)
        stand_in = partial(self._stand_in, write)
        self._csv_stand_ins.append(stand_in)
        self._undo.callback(_exchange, writer, stand_in, write)
        _exchange(writer, write, stand_in)


def _exchange(holder: object, old: object, new: object) -> None:
    """Make the field of a C object that owns a reference to `old` own one to `new`.

    No count is ever too low, so the garbage collector may run between any two of the steps.
    """
    count = type(holder).__basicsize__ // ctypes.sizeof(ctypes.c_void_p)
    words = (ctypes.c_void_p * count).from_address(id(holder))
    if id(old) in words[:]:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(new))
        words[words[:].index(id(old))] = id(new)
        ctypes.pythonapi.Py_DecRef(ctypes.py_object(old))


def _resume_launches() -> None:
    PAUSE.depth -= 1
