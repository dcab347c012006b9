"""What the user has declared about functions, through the public API."""

from collections.abc import Callable
from typing import Any

# The functions that `xla_launch.pure` was applied to, by `id`.
PURE: dict[int, Callable[..., Any]] = {}
# Each function that `xla_launch.define` has given a definition, with that definition, by its `id`.
DEFINED: dict[int, tuple[Callable[..., Any], Callable[..., Any]]] = {}
