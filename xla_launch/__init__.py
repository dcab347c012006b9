"""Run unchanged NumPy scripts faster by compiling their hot code with XLA."""

# Nothing is imported here: the user's folder is on the path, and may hold a `typing.py`.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from xla_launch.activation.api import stats

__version__ = "0.1.0"
__all__ = ["stats"]


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from xla_launch.activation import api

    globals()[name] = getattr(api, name)
    return globals()[name]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
