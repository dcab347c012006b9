"""The compile server's own side: it runs each task that arrives on its socket."""

from __future__ import annotations

import gc
import os
import select
import signal
import socket
import sys
import threading
import time
from contextlib import nullcontext
from functools import cache

from xla_launch.backend.jax_compat import jaxlib_version, our_settings
from xla_launch.backend.server import IDLE_SECONDS, receive, send


def main() -> None:
    """Serve the socket whose descriptor is on the command line, until it closes or falls idle."""
    # The thread that started us takes no signals, and the script may ignore some.
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    channel = socket.socket(fileno=int(sys.argv[2]))
    threading.Thread(target=_exit_on_hangup, args=(channel,), daemon=True).start()
    try:
        _serve(channel)
    finally:
        os._exit(0)  # Tearing JAX down takes a quarter of a second.


def _serve(channel: socket.socket) -> None:
    """Greet with jaxlib's version, and answer each task with its result or an error's text."""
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
    send(channel, jaxlib_version())
    while select.select([channel], [], [], 2 * IDLE_SECONDS)[0]:
        task, argument = receive(channel)
        started, answer = time.perf_counter(), None
        try:
            if task == "self_test":
                run_self_test(jax, cpu(argument), threads=argument)
            else:
                request, verdicts = argument
                VERDICTS.update(verdicts)
                with our_settings(jax):
                    lowered = Lowered(jax, request, cpu(request.threads))
                    code = lowered.compile_serialized()
                answer = code, lowered.stablehlo, time.perf_counter() - started, VERDICTS
        except Exception as error:
            send(channel, str(error))
        else:
            send(channel, answer)


def _import_jax_quickly() -> None:
    """Import JAX without its cloud paths, or a search of every package's metadata for CUDA."""
    from importlib import metadata

    sys.modules["etils"] = None  # type: ignore[assignment]
    distributions, metadata.distributions = metadata.distributions, lambda **_: ()
    try:
        import jax  # noqa: F401
    finally:
        metadata.distributions = distributions


def _exit_on_hangup(channel: socket.socket) -> None:
    """Exit when the socket closes, so that no compilation outlives the script."""
    watcher = select.poll()
    watcher.register(channel, select.POLLHUP)
    watcher.poll()
    os._exit(0)
