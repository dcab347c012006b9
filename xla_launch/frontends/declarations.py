"""What the user has declared about functions, through the public API."""

from collections.abc import Callable
from typing import Any

# The functions that `xla_launch.pure` was applied to, by `id`.
PURE: dict[int, Callable[..., Any]] = {}
