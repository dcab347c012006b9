"""The script's side of the compile server: a process that imports JAX and compiles for the CPU.

The script then shares its GIL with neither, and a crash of XLA costs one cluster. The runtime
decides whether the server may be used, and holds its lock while it starts one.

This module loads before the script, so it imports neither NumPy nor JAX.
"""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal

import xla_launch
from xla_launch.backend.cpu.cores import affinity
from xla_launch.backend.jax_compat import jaxlib_version

if TYPE_CHECKING:
    from socket import socket

Task = Literal["compile", "self_test"]
# Wraps each wait for the server. It gets a function that tells whether the wait is over.
Waiting = Callable[[Callable[[], bool]], AbstractContextManager[None]]

# The server exits after twice this long without work, and frees its memory.
IDLE_SECONDS = 8.0
# It works this long at most on a compilation whose script has ended.
GRACE_SECONDS = 10.0
_MAIN = f"import sys; sys.path.append(sys.argv[1]); import {__name__}_main as m; m.main()"
_ENVIRONMENT = {
    "JAX_ENABLE_COMPILATION_CACHE": "false",
    "JAX_PLATFORMS": "cpu",
    "OPENBLAS_NUM_THREADS": "1",
}


class ServerUnavailable(RuntimeError):
    """The compile server cannot be used, so this process has to compile for itself."""


class CompileServer:
    """The connection to the compile server, which is started on demand and ends when it closes.

    The server acknowledges each task with one byte, and then sends its answer.
    """

    def __init__(self) -> None:
        self.has_failed = False
        self._channel: socket | None = None
        self._has_acknowledged = False
        self._idle_since = 0.0
        self._inherited: object = None

    @property
    def is_running(self) -> bool:
        return self._channel is not None and time.monotonic() - self._idle_since < IDLE_SECONDS

    def start(self) -> None:
        """Start the server unless it is running, and do not wait for it to import JAX."""
        if self.is_running:
            return
        import socket
        import subprocess

        self.stop()
        ours, theirs = socket.socketpair()
        home = os.path.dirname(xla_launch.__path__[0])
        command = [sys.executable, "-P", "-c", _MAIN, home, str(theirs.fileno())]
        try:
            # The shell exits at once, so `os.wait()` in the script never meets the server.
            subprocess.run(
                ["/bin/sh", "-c", '"$@" &', "sh", *command],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | _ENVIRONMENT,
                start_new_session=True,
                check=True,
            )
        except (OSError, subprocess.SubprocessError) as error:
            ours.close()
            raise ServerUnavailable(str(error)) from error
        finally:
            theirs.close()
        ours.settimeout(None)
        self._channel, self._has_acknowledged = ours, False
        self._idle_since = time.monotonic()
        self._inherited = _inheritance()

    def renew(self) -> None:
        """Start the server, anew if the script has changed what it inherits. Not during a call."""
        if self._inherited != _inheritance():
            self.stop()
        self.start()

    def call(self, task: Task, argument: object, waiting: Waiting) -> Any:
        """Run a task of `server_main`, and return its result. One thread at a time may call.

        Raises `CompileError` if the task fails or the server dies under it.
        """
        import pickle
        from socket import MSG_NOSIGNAL, MSG_PEEK

        from xla_launch.backend.request import CompileError

        self.start()
        channel, self._idle_since = self._channel, float("inf")
        assert channel
        has_news = partial(_is_readable, channel, 0)
        try:
            # The task goes out at once, so that it is there even if the script ends first.
            message = pickle.dumps((jaxlib_version(), task, argument))
            with waiting(has_news):
                channel.sendall(message, MSG_NOSIGNAL)
                if not channel.recv(1, MSG_PEEK):
                    raise EOFError
            channel.recv(1)
            self._has_acknowledged = True
            with waiting(has_news):
                _is_readable(channel, None)
            answer = receive(channel)
        except (OSError, EOFError) as error:
            self.stop()
            if not self._has_acknowledged:
                raise ServerUnavailable("it did not start") from error
            raise CompileError("the compile server died") from error
        finally:
            self._idle_since = time.monotonic()
        if isinstance(answer, str):
            raise CompileError(answer)
        return answer

    def interrupt(self) -> None:
        """Hang up on the server, which ends the wait in `call`. Any thread may do this."""
        import socket

        if channel := self._channel:
            with suppress(OSError):
                channel.shutdown(socket.SHUT_RDWR)

    def stop(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()


SERVER = CompileServer()
if sys.platform != "win32":
    os.register_at_fork(after_in_child=SERVER.stop)


def receive(channel: socket) -> Any:
    """Read one message. The two sides take turns, so buffering never swallows a second one."""
    import pickle

    with channel.makefile("rb") as file:
        try:
            return pickle.load(file)
        except pickle.UnpicklingError as error:
            raise EOFError from error


def _is_readable(channel: socket, milliseconds: int | None) -> bool:
    import select

    watcher = select.poll()
    try:
        watcher.register(channel, select.POLLIN)
    except ValueError:  # Another thread has closed it.
        return True
    return bool(watcher.poll(milliseconds))


def _inheritance() -> object:
    """Return what a server inherits from the script that affects how it compiles."""
    return affinity(), os.environ.get("XLA_FLAGS")
