"""The compile server's own side: it runs each task that arrives on its socket."""

from __future__ import annotations

import gc
import os
import pickle
import select
import signal
import socket
import sys
import threading
import time
from contextlib import nullcontext, suppress
from functools import cache

from xla_launch.backend.jax_compat import jaxlib_version, our_settings
from xla_launch.backend.server import GRACE_SECONDS, IDLE_SECONDS, receive

LOWEST_PRIORITY = 19


def main() -> None:
    """Serve the socket whose descriptor is on the command line, until it closes or falls idle."""
    # The thread that started us takes no signals, and the script may ignore some.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    channel = socket.socket(fileno=int(sys.argv[2]))
    has_task = threading.Event()
    threading.Thread(target=_exit_on_hangup, args=(channel, has_task), daemon=True).start()
    try:
        _serve(channel, has_task)
    finally:
        os._exit(0)  # Tearing JAX down takes a quarter of a second.


def _serve(channel: socket.socket, has_task: threading.Event) -> None:
    """Answer each task with its result or an error's text."""
    gc.disable()  # Importing makes many objects and no garbage.
    _import_jax_quickly()
    import jax

    from xla_launch.backend.codegen import Lowered
    from xla_launch.backend.cpu.client import make_cpu_device
    from xla_launch.backend.cpu.probes import VERDICTS
    from xla_launch.backend.cpu.self_test import run_self_test

    gc.freeze()
    gc.enable()
    cpu = cache(lambda threads: make_cpu_device(threads, nullcontext))
    while select.select([channel], [], [], 2 * IDLE_SECONDS)[0]:
        has_task.set()
        version, task, argument = receive(channel)
        if version != jaxlib_version():
            return
        _send(channel, b"!")
        started, answer, store = time.perf_counter(), None, None
        try:
            if task == "self_test":
                run_self_test(jax, cpu(argument), threads=argument)
            else:
                request, verdicts, store = argument
                VERDICTS.update(verdicts)
                with our_settings(jax):
                    lowered = Lowered(jax, request, cpu(request.threads))
                    code = lowered.compile_serialized()
                answer = code, lowered.stablehlo, time.perf_counter() - started, VERDICTS
        except Exception as error:
            _send(channel, pickle.dumps(str(error)))
        else:
            if not _send(channel, pickle.dumps(answer)) and store:
                store(code, lowered.stablehlo)
        has_task.clear()


def _send(channel: socket.socket, data: bytes) -> bool:
    """Send the data, and tell whether the script was there to take it."""
    try:
        channel.sendall(data, socket.MSG_NOSIGNAL)
    except OSError:
        return False
    return True


def _import_jax_quickly() -> None:
    """Import JAX without its cloud paths, or a search of every package's metadata for CUDA."""
    from importlib import metadata

    sys.modules["etils"] = None  # type: ignore[assignment]
    distributions, metadata.distributions = metadata.distributions, lambda **_: ()
    try:
        import jax  # noqa: F401
    finally:
        metadata.distributions = distributions


def _exit_on_hangup(channel: socket.socket, has_task: threading.Event) -> None:
    """Exit when the socket closes, after a time of grace for the last task.

    A short script ends before its first compilation does, and would otherwise never gain.
    """
    watcher = select.poll()
    watcher.register(channel, select.POLLHUP)
    watcher.poll()
    with suppress(OSError):
        if channel.recv(1, socket.MSG_PEEK):
            has_task.set()
    if has_task.is_set():
        os.setpriority(os.PRIO_PROCESS, os.getpid(), LOWEST_PRIORITY)
        time.sleep(GRACE_SECONDS)
    os._exit(0)
