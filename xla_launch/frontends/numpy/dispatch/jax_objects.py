"""Telling that a refused trace had met JAX, whose calls the eager JAX front end compiles."""

from __future__ import annotations

import sys
from types import FunctionType, ModuleType

from xla_launch.frontends.numpy.state.trace import Trace
from xla_launch.ownership import is_within

_JAX_PACKAGES = ("jax", "jaxlib", "optax", "flax", "equinox", "xla_launch.frontends.jax")


def reads_jax(t: Trace) -> bool:
    """Whether the trace has read one of JAX's modules, functions or arrays."""
    homes = (_home(host.sample) for host in t.heap.reads.values())
    return "jax" in sys.modules and any(is_within(home, _JAX_PACKAGES) for home in homes)


def _home(value: object) -> str:
    """The name of the module that an object is, or that defines it."""
    if type(value) is ModuleType:
        return str(vars(value).get("__name__"))
    if type(value) is FunctionType:
        return str(value.__globals__.get("__name__"))
    return str(type(value).__module__)
