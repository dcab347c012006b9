"""What an entry on disk depends on besides its own key: our source code, and the machine."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Iterable
from functools import cache
from itertools import takewhile
from pathlib import Path

import xla_launch
from xla_launch.backend.cpu.cores import thread_limit


def digest_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in sorted(paths):
        digest.update(hashlib.sha256(path.read_bytes()).digest())
    return digest.hexdigest()


@cache
def our_build(*folders: str) -> str:
    """Fingerprint our version and these folders' modules, which a checkout changes on its own."""
    package = Path(xla_launch.__file__).parent
    files = (path for folder in folders for path in (package / folder).rglob("*"))
    modules = (path for path in files if path.suffix in (".py", ".so"))
    return f"{xla_launch.__version__} {digest_files(modules)} {sys.implementation.cache_tag}"


@cache
def our_files() -> str:
    """Fingerprint all our files by their times. It is quick, but a reinstallation changes it."""
    newest = 0
    package = os.path.dirname(xla_launch.__file__)
    for folder, subfolders, files in os.walk(package, followlinks=True):
        subfolders[:] = [name for name in subfolders if name != "__pycache__"]
        newest = max([newest, *(os.stat(os.path.join(folder, x)).st_mtime_ns for x in files)])
    return f"{xla_launch.__version__} {newest} {sys.implementation.cache_tag}"


@cache
def machine() -> str:
    """Fingerprint the processor and the thread limit, both of which XLA compiles for."""
    system = os.uname()
    if sys.platform != "linux":  # No list of features to read, so entries stay with this host.
        return f"{system.machine} {system.nodename} {system.version} {thread_limit()}"
    fields = ("model", "cpu part", "flags", "features", "isa")
    with open("/proc/cpuinfo") as cpuinfo:  # A blank line ends the first processor.
        lines = [line for line in takewhile(str.strip, cpuinfo) if line.lower().startswith(fields)]
    return f"{system.machine} {thread_limit()} {lines}"
