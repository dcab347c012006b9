"""The trial of a recipe: it must have the host kernel's bits on seeded operands.

It runs on host kernels alone, in milliseconds. That is enough, since every op of a recipe is exact.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from xla_launch.graph import Function, TensorType, canonicalize
from xla_launch.ops.builder import build_function
from xla_launch.ops.calls.layouts import Layout
from xla_launch.ops.calls.libm import call_scalar_function
from xla_launch.ops.expansion import Expansion, Interpreter
from xla_launch.ops.registry import Array
from xla_launch.passes.call_out.recipes import CallSite, DoesNotFit, Recipe
from xla_launch.passes.call_out.views import constant_of, is_real

# A wrong order of summation often gives the right bits, so at least this many results are compared.
MIN_RESULTS = 24
# Fewer trials are run on large operands, as long as they have this many elements together.
ENOUGH_ELEMENTS = 1 << 22
# The length of an elementwise op's arrays. It is odd, so that vector loops have a tail.
SAMPLES = 4099
# Two good implementations of a function differ in about one result of a thousand.
LIBM_SAMPLES = 1 << 16

_VERDICTS: dict[object, bool] = {}


def passes(recipe: Recipe, site: CallSite) -> bool:
    """Whether the recipe agrees with the host kernel. Equal nodes share one trial."""
    types = [x.tensor.type for x in site.inputs]
    if site.op.is_elementwise:
        types = [TensorType(x.dtype, (SAMPLES,) if x.shape else ()) for x in site.inputs]
    known = [(repr(constant_of(x)), is_real(x)) for x in site.inputs]
    key = recipe, canonicalize(site.node.op, site.node.attrs), tuple(types), tuple(known)
    if key not in _VERDICTS:
        with np.errstate(all="ignore"):
            try:
                _VERDICTS[key] = _agrees(recipe, site, types)
            except DoesNotFit:
                _VERDICTS[key] = False
    return _VERDICTS[key]


def same_bits(a: Array, b: Array) -> bool:
    """Whether two arrays have the same bits. All NaNs count as one."""
    if a.dtype.kind == "c":
        return same_bits(a.real, b.real) and same_bits(a.imag, b.imag)
    return bool((((a == b) & (np.signbit(a) == np.signbit(b))) | (np.isnan(a) & np.isnan(b))).all())


def _agrees(recipe: Recipe, site: CallSite, types: Sequence[TensorType]) -> bool:
    g = Expansion([], on_host=False)
    parameters, inputs = [], []
    for x, (dtype, shape) in zip(site.inputs, types, strict=True):
        if (value := constant_of(x)) is not None:
            inputs.append(g.constant(value))
        else:
            given = np.finfo(dtype).dtype if dtype.kind == "c" and is_real(x) else dtype
            parameters.append(g.placeholder(TensorType(given, shape)))
            inputs.append(parameters[-1].astype(dtype))
    if site.node.optional_attr("is_gram", bool):
        inputs[1] = inputs[0].moved(-1, -2)
    copy = CallSite(site.node, inputs, site.probe)
    expected = g.builder.op(site.node.op, *(x.tensor for x in inputs), **site.node.attrs)
    function = build_function([x.tensor for x in parameters], [expected, recipe.write(copy).tensor])
    if site.op.is_elementwise:
        samples = _elementwise_samples([x.tensor.type for x in parameters])
    else:
        samples = _array_samples(copy, [x.tensor for x in parameters])
    return all(same_bits(*on_host(function, sample)) for sample in samples)


def on_host(function: Function, arguments: Sequence[Array]) -> list[np.ndarray]:
    """The results that the host kernels give."""
    with np.errstate(all="ignore"):
        return [*map(np.asarray, Interpreter().call(function, arguments))]


def libm_sample(name: str, dtype: np.dtype[Any]) -> tuple[list[np.ndarray], np.ndarray]:
    """Operands for a function of the C library, and its results."""
    types = [TensorType(dtype, (LIBM_SAMPLES,))] * (2 if name in ("pow", "atan2") else 1)
    with np.errstate(all="ignore"):
        sample = next(_elementwise_samples(types))
    return sample, call_scalar_function(f"c.{name}", *sample)


def _elementwise_samples(types: Sequence[TensorType]) -> Iterator[list[np.ndarray]]:
    """Operands in which special values meet each other, and ordinary ones of many sizes."""
    rng = np.random.default_rng(0)
    scalars = [i for i, type_ in enumerate(types) if not type_.shape]
    # With no array among them, each ordinary value takes a trial of its own.
    ordinary = 200 if len(scalars) == len(types) else 2 * bool(scalars)
    choices = itertools.product(
        *(_special(types[i].dtype)[: 18 - 4 * len(scalars)] for i in scalars)
    )
    for chosen in [*choices, *[()] * ordinary]:
        sample = [_mixed(rng, type_, special_share=0.3 if type_.shape else 0) for type_ in types]
        for position, value in zip(scalars, chosen, strict=False):
            sample[position] = np.array(value, types[position].dtype)
        yield sample


def _special(dtype: np.dtype[Any]) -> np.ndarray:
    info = np.finfo(dtype)
    values = [0.0, -0.0, 1, -1, np.nan, -np.inf, 0.5, 2, np.inf, info.max]
    return np.array(
        [*values, info.smallest_subnormal, -info.smallest_subnormal, 3, -0.25], info.dtype
    )


def _mixed(rng: np.random.Generator, type_: TensorType, special_share: float) -> np.ndarray:
    dtype, shape = type_
    if dtype.kind == "c":
        part = TensorType(np.finfo(dtype).dtype, (*shape, 2))
        return _mixed(rng, part, special_share).view(dtype).reshape(shape)
    values = rng.normal(size=shape) * 4.0 ** rng.integers(-2, 3, shape)
    special = rng.choice(_special(dtype), shape)
    return np.asarray(np.where(rng.random(shape) < special_share, special, values), dtype)


def _array_samples(site: CallSite, parameters: Sequence[Any]) -> Iterator[list[np.ndarray]]:
    """Ordinary operands. Run-time lengths are full, short, and anything between."""
    rng, arguments = np.random.default_rng(0), site.arguments
    layouts = {argument.x.tensor: argument.layout for argument in arguments}
    bounds = [a.x.shape[axis] for a in arguments for axis in a.lengths]
    count = max(MIN_RESULTS // max(site.result.size, 1), MIN_RESULTS if bounds else 1)
    count = min(count, max(ENOUGH_ELEMENTS // sum(a.x.size for a in arguments), 4 if bounds else 2))
    lengths = [x.tensor for x in site.inputs[len(arguments) :]]
    for number in range(count):
        short, share = (None, 1, None, 2, 0)[number % 5] if number < 10 else None, rng.random()
        # Axes of one size get one length, as the inner axes of a product must.
        found = [n if not number else int(n * share) if short is None else short for n in bounds]
        values = dict(zip(lengths, map(np.int64, found), strict=True))
        yield [
            np.asarray(values[x]) if x in values else _ordinary(rng, x.type, layouts.get(x))
            for x in parameters
        ]


def _ordinary(rng: np.random.Generator, type_: TensorType, layout: Layout | None) -> np.ndarray:
    """Values that the script's array could have held."""
    dtype, shape = type_
    own = layout.dtype if layout else dtype
    values: Any = rng.standard_normal(min(type_.size, SAMPLES) * 2)
    if own.kind in "biu":
        values = (
            values > 0 if own.kind == "b" else rng.integers(0, np.iinfo(own).max, len(values), own)
        )
    elif own.kind == dtype.kind == "c":
        values = values.view(np.complex128)
    x = np.resize(values.astype(own).astype(dtype), shape)
    strides = layout.strides if layout else ()
    return np.broadcast_to(x[*(slice(None if stride else 1) for stride in strides), ...], shape)
