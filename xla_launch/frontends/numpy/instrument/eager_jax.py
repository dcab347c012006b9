"""Telling a region that belongs to the eager JAX front end from one of NumPy's."""

from __future__ import annotations

import sys
from types import FrameType, ModuleType

from xla_launch.frontends.numpy.source.source_map import Region
from xla_launch.frontends.numpy.source.syntax import summarize
from xla_launch.frontends.numpy.source.variables import locals_of
from xla_launch.ownership import is_within
from xla_launch.runtime.process.jax_startup import script_has_imported_jax


def is_eager_jax(region: Region, frame: FrameType) -> bool:
    """Whether its variables hold JAX or its arrays, and no NumPy array."""
    if not script_has_imported_jax():
        return False
    variables = frame.f_globals | dict(locals_of(frame))
    values = [variables.get(name) for name in summarize(region.statements).read]
    modules = [x.__name__ for x in values if type(x) is ModuleType]
    arrays = (sys.modules["jax"].Array, sys.modules["jax"].core.Tracer)
    has_module = any(is_within(name, ("jax", "optax", "flax")) for name in modules)
    has_jax = has_module or any(issubclass(type(x), arrays) for x in values)
    return has_jax and sys.modules["numpy"].ndarray not in map(type, values)
