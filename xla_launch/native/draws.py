"""The scalar draws that the kernel in `draws.c` makes with NumPy's own code.

Its loop, such as `draw.Generator.poisson Ldd`, takes a vector of raw words and a vector of floats.
That has whether to draw at all, an unused place, the three other fields of the generator's state,
and the parameters. The result has the number or NaN, the count of words used, and those fields.
"""

from __future__ import annotations

import ctypes
import struct
import threading
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from xla_launch.native import _calls

MODULE = "draw."
SIGNATURE = "(n),(k)->(m)"
MAX_PARAMETERS, RESULTS = 3, 5


class Parameter(NamedTuple):
    """One parameter. Within the limits it is surely valid, so the method's checks are skipped."""

    name: str
    default: float | None = None
    low: float = 1e-100
    high: float = 1e100
    is_integer: bool = False


class Distribution(NamedTuple):
    """A method that gives one number. `is_direct` if it only passes its parameters on to C."""

    result: type
    parameters: tuple[Parameter, ...]
    is_direct: bool = True


def _real(*parameters: str | Parameter, is_direct: bool = True) -> Distribution:
    listed = (Parameter(x) if isinstance(x, str) else x for x in parameters)
    return Distribution(float, tuple(listed), is_direct)


def _count(name: str) -> Parameter:
    return Parameter(name, None, 0, 1e15, is_integer=True)


_LOCATION, _SCALE = Parameter("loc", 0.0, -1e100), Parameter("scale", 1.0)
DISTRIBUTIONS = {
    "beta": _real("a", "b"),
    "binomial": Distribution(int, (_count("n"), Parameter("p", None, 0, 1))),
    "chisquare": _real("df"),
    "f": _real("dfnum", "dfden"),
    "gamma": _real("shape", _SCALE),
    "geometric": Distribution(int, (Parameter("p", None, 1e-12, 1),)),
    "gumbel": _real(_LOCATION, _SCALE),
    "hypergeometric": Distribution(int, (*map(_count, ("ngood", "nbad", "nsample")),), False),
    "laplace": _real(_LOCATION, _SCALE),
    "logistic": _real(_LOCATION, _SCALE),
    "negative_binomial": Distribution(
        int, (Parameter("n", high=1e6), Parameter("p", None, 1e-6, 1))
    ),
    "pareto": _real("a"),
    "poisson": Distribution(int, (Parameter("lam", 1.0, 0, 1e15),)),
    "power": _real("a"),
    "rayleigh": _real(_SCALE),
    "standard_cauchy": _real(),
    "standard_gamma": _real("shape"),
    "standard_t": _real("df"),
    "triangular": _real("left", "mode", "right", is_direct=False),
    "vonmises": _real(Parameter("mu", None, -1e100), "kappa"),
    "wald": _real("mean", "scale"),
    "weibull": _real("a"),
}
# The other legacy methods have C functions of their own, which NumPy does not export.
_SHARED_WITH_LEGACY = ("poisson",)


def is_direct(api: str, name: str) -> bool:
    """Whether the kernel can call the C function behind a method, and so needs no GIL."""
    return DISTRIBUTIONS[name].is_direct and (api == "Generator" or name in _SHARED_WITH_LEGACY)


def bind(key: int, api: str, name: str, types: str) -> None:
    """Make the method `name` of `Generator` or `RandomState` callable by this key."""
    distribution = DISTRIBUTIONS[name]
    parameters = [*distribution.parameters, *[_SCALE] * MAX_PARAMETERS][:MAX_PARAMETERS]
    are_integers = [distribution.result is int, *(x.is_integer for x in distribution.parameters)]
    generator, gauss = _on_tape(api)
    _calls.bind_draw(
        key,
        getattr(generator, name),
        _address_of(f"random_{name}") if is_direct(api, name) else 0,
        "".join("q" if x else "d" for x in are_integers),
        np.dtype(types[0]).itemsize == 8,
        tuple(x.low for x in parameters),
        tuple(x.high for x in parameters),
        gauss,
    )


def _address_of(name: str) -> int:
    """The address of a function of NumPy's C interface for random numbers, or 0."""
    try:
        function = ctypes.CDLL(np.random._generator.__file__)[name]
    except (AttributeError, OSError):
        return 0
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@cache
def _on_tape(api: str) -> tuple[Any, tuple[int, int]]:
    """A generator that reads the kernel's words, and the addresses of its kept normal number."""
    bits: Any = SimpleNamespace(capsule=_calls.tape_source, lock=threading.RLock())
    if api == "Generator":
        return np.random.Generator(bits), (0, 0)
    generator, flag, number = np.random.RandomState(bits), 0x2C3D4E5F, 0.123456789
    marked: Any = {"bit_generator": "tape", "state": None, "has_gauss": flag, "gauss": number}
    generator.set_state(marked)
    memory = ctypes.string_at(id(generator), type(generator).__basicsize__)
    places = memory.index(struct.pack("i", flag)), memory.index(struct.pack("d", number))
    return generator, (id(generator) + places[0], id(generator) + places[1])
