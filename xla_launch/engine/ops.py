"""Every op under TensorFlow's name, as in `ops.MatMul(a, b, transpose_b=True)`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from xla_launch.engine.control import call, cond, constant, symbolic_gradient, while_loop
from xla_launch.engine.dispatch import apply
from xla_launch.ops.tensorflow.base import PREFIX, SIGNATURES

__all__ = ["call", "cond", "constant", "symbolic_gradient", "while_loop"]


def __getattr__(name: str) -> Callable[..., Any]:
    if name != "Identity" and PREFIX + name not in SIGNATURES:
        raise AttributeError(f"there is no op named {name!r}; dir(ops) lists them")
    return partial(apply, name)


def __dir__() -> list[str]:
    named = (name.removeprefix(PREFIX) for name in SIGNATURES if name.startswith(PREFIX))
    return [*__all__, "Identity", *named]
