"""Run unchanged NumPy and eager JAX scripts faster by compiling their hot code with XLA.

PYTEST_DONT_REWRITE: pytest would otherwise warn that its plugin's package is already imported.
"""

# Nothing else is imported here: the user's folder is on the path, and may hold a `typing.py`.
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from xla_launch.activation.api import (
        autocluster,
        clear_caches,
        disable,
        enable,
        explain,
        outside_compilation,
        register_collector,
        stats,
    )

__version__ = "0.1.0"
__all__ = [
    "autocluster",
    "clear_caches",
    "disable",
    "enable",
    "explain",
    "outside_compilation",
    "register_collector",
    "stats",
]


def __getattr__(name: str) -> object:
    if name not in (*__all__, "load_ipython_extension", "unload_ipython_extension"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from xla_launch.activation.shadowing import protect

    protect(sys.path[0])
    from xla_launch.activation import api

    globals()[name] = getattr(api, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
