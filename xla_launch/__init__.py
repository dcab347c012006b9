"""Run unchanged NumPy and eager JAX scripts faster by compiling their hot code with XLA.

PYTEST_DONT_REWRITE: pytest would otherwise warn that its plugin's package is already imported.
"""

# ruff: noqa: F403, F405
# Nothing else is imported here: the user's folder is on the path, and may hold a `typing.py`.
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from xla_launch.activation.api import *

__version__ = "0.1.0"
__all__ = [
    "autocluster",
    "clear_caches",
    "define",
    "disable",
    "enable",
    "explain",
    "outside_compilation",
    "pure",
    "register_collector",
    "stats",
]

if os.path.isfile(os.path.join(__path__[0], "metrics")):
    # While `python -m` looks for its module, that is the first argument.
    raise (SystemExit if sys.argv[:1] == ["-m"] else ImportError)(
        "xla-launch: xla_launch/metrics must be a symbolic link, and this copy has lost its links; "
        "install it with `pip install .`, and run it from another folder"
    )


def __getattr__(name: str) -> object:
    """Load the API on first use, once the user's files can no longer hide what it imports."""
    if name not in (*__all__, "load_ipython_extension", "unload_ipython_extension"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from xla_launch.activation.shadowing import protect

    protect(sys.path[0])
    from xla_launch.activation import api

    globals()[name] = getattr(api, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
