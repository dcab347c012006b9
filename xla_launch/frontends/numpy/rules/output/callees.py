"""Loading the rules of effects, and telling their callees from others."""

import io
from types import FunctionType

from xla_launch.frontends.numpy.rules.calling.purity import loaded_module
from xla_launch.frontends.numpy.rules.output import formatting, log_messages, progress_bars, streams  # noqa: F401
from xla_launch.frontends.numpy.symbolic.values import HostValue, Method, Value

_LAZY_RULES = {
    "_csv": streams.register_csv,
    "logging": log_messages.register,
    "tqdm.std": progress_bars.register,
}


def register_loaded() -> None:
    """Add the rules for the libraries that the script has imported. We import none of them."""
    for name, register in _LAZY_RULES.items():
        if module := loaded_module(name):
            register(module)


def is_effect(callee: Value) -> bool:
    """Whether calling the value would write something."""
    if isinstance(callee, Method):
        if isinstance(callee.function, Value):
            return is_effect(callee.function)
        kind = type(getattr(callee.receiver, "sample", None))
        return issubclass(kind, io.TextIOBase) or kind.__module__ == "_csv"
    if not isinstance(callee, HostValue):
        return False
    if type(callee.sample) is FunctionType:
        return callee.sample.__globals__.get("__name__") in _LAZY_RULES
    return callee.sample is print
