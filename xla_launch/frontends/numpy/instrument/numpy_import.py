"""Importing NumPy, which the tracer needs, in a script that has not done so itself."""

from __future__ import annotations

import dis
import sys
import threading
from collections.abc import Iterable, Iterator
from importlib.machinery import PathFinder
from types import CodeType, FrameType

from xla_launch.frontends.numpy.source.bytecode import nested_code
from xla_launch.ownership import is_library_file, is_users_file
from xla_launch.runtime.process.threads import signals_blocked
from xla_launch.runtime.process.warning_filters import (
    no_warnings_on_this_thread,
    shown_warnings_kept,
)

# NumPy reads its number of threads and its CPU features from these as it loads.
_CONFIGURING = frozenset({"environ", "environb", "putenv", "sched_setaffinity", "load_dotenv"})
_DYNAMIC_IMPORTS = frozenset({"__import__", "import_module", "exec", "exec_module", "run_path"})


def obstacle(modules: Iterable[CodeType]) -> str | None:
    """Say why NumPy may not be imported ahead of the script, whose `modules` have been loaded."""
    if "IPython" in sys.modules or hasattr(sys, "ps1") or sys.flags.inspect:
        return "what is typed next may configure NumPy before it imports it"
    codes = [x for code in {*modules, *_running()} for x in (code, *nested_code(code))]
    names = {name for code in codes for name in code.co_names}
    to_come = {x for code in codes for x in _imports(code) if x not in sys.modules}
    to_come = {x for x in to_come if x.partition(".")[0] not in sys.stdlib_module_names}
    if unread := sorted(x for x in to_come if not _is_installed(x.partition(".")[0])):
        return f"`{unread[0]}`, which is imported later, may configure NumPy before it imports it"
    if names & _CONFIGURING and (to_come or names & _DYNAMIC_IMPORTS):
        return "the script may set the environment for NumPy before it imports it"
    return None if _is_installed("numpy") else "`numpy` is not the installed library here"


def import_numpy() -> None:
    """Import NumPy. Its threads take no signal, and no warning is shown, or shown again."""
    with signals_blocked(), shown_warnings_kept(), no_warnings_on_this_thread():
        import numpy  # noqa: F401


def _running() -> Iterator[CodeType]:
    """Yield the user's code that the main thread is in. It may have been loaded before we were."""
    is_main = threading.current_thread() is threading.main_thread()
    frame: FrameType | None = (
        sys._getframe(1)
        if is_main
        else sys._current_frames().get(threading.main_thread().ident or 0)
    )
    while frame:
        if is_users_file(frame.f_code.co_filename) or frame.f_code.co_filename == "<string>":
            yield frame.f_code
        frame = frame.f_back


def _imports(code: CodeType) -> Iterator[str]:
    """Yield the modules that the code imports. A relative one is named as if it were absolute."""
    if dis.opmap["IMPORT_NAME"] in code.co_code[::2]:
        names = (x.argval for x in dis.get_instructions(code) if x.opname == "IMPORT_NAME")
        yield from (name for name in names if name and not _is_loaded_in_package(name))


def _is_loaded_in_package(name: str) -> bool:
    return name not in sys.modules and any(
        loaded.endswith(f".{name}") and is_users_file(getattr(module, "__file__", None) or "<")
        for loaded, module in sys.modules.copy().items()
    )


def _is_installed(package: str) -> bool:
    spec = PathFinder.find_spec(package)
    return bool(spec and spec.origin and is_library_file(spec.origin))
