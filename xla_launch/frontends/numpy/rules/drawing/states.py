"""Reading and writing a generator's state, and making private copies of a generator.

The public `state` of a generator is slow to convert. So where its fields can be found in the
object's own memory, the state is an *image*: a vector of uint32 with the core of the state, and
then the fields that this module numbers.
"""

from __future__ import annotations

import copy
import ctypes
import marshal
import operator
import random
import struct
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
from numpy.random import MT19937, PCG64, PCG64DXSM, Generator, RandomState

from xla_launch.ops.random.generators import MERSENNE_WORDS

# The places of the fields, from the end of an image. The legacy functions make normal numbers in
# pairs, and keep one. A 64-bit generator keeps half a word for the next small integer.
IS_SPOILT, INDEX, HAS_HALF, HALF, HAS_GAUSS, GAUSS = range(-7, -1)
FIELDS = 7
# A function that is written in C, and its arguments.
Step = tuple[Any, ...]
# States hold arrays, and so are compared as bytes. This version records no identities.
_PLAIN_MARSHALLING = 2


class Kind(NamedTuple):
    """The class of a generator, and that of its source of bits."""

    api: Any
    bits: Any

    @classmethod
    def of(cls, generator: Any) -> Kind:
        return cls(type(generator), type(bits_of(generator)))

    def seeded(self, seed: int) -> Any:
        """A new generator of this kind."""
        return self.api(seed if self.api is random.Random else self.bits(seed))


class _Field(NamedTuple):
    """Some bytes of a state: in which object they lie, and where there and in the image."""

    is_in_bits: bool
    offset: int
    span: slice


class Layout(NamedTuple):
    """Where one kind of generator keeps its state, and the length of its image."""

    size: int
    fields: tuple[_Field, ...]


def bits_of(generator: Any) -> Any:
    """The object that holds a generator's stream of bits."""
    if type(generator) is Generator:
        return generator.bit_generator
    return generator._bit_generator if type(generator) is RandomState else generator


def twin_of(generator: Any) -> Any:
    """A new generator of the same kind, in any state."""
    kind = Kind.of(generator)
    if layout_of(kind):
        return kind.seeded(0)
    return kind.api(copy.deepcopy(bits_of(generator)))


def state_of(generator: Any) -> ImageState | PublicState:
    """The fastest access to a generator's state."""
    layout = layout_of(Kind.of(generator))
    return ImageState(generator, layout) if layout else PublicState(generator)


class ImageState:
    """A generator's state as an image."""

    is_atomic = True

    def __init__(self, generator: Any, layout: Layout) -> None:
        self.bits = bits_of(generator)
        owners = generator, self.bits
        self._size = layout.size
        self._spans = [span for _, _, span in layout.fields]
        self._views = [
            _memory(owners[is_in_bits], offset, span.stop - span.start)
            for is_in_bits, offset, span in layout.fields
        ]

    def read(self) -> np.ndarray:
        image = bytearray(4 * self._size)
        for span, view in zip(self._spans, self._views, strict=True):
            image[span] = view
        return np.frombuffer(image, np.uint32)

    def write(self, image: np.ndarray) -> None:
        for view, part in zip(self._views, self._parts(image), strict=True):
            view[:] = part

    def steps(self, image: np.ndarray) -> list[Step]:
        """The steps that write the state."""
        return [
            *zip(repeat(operator.setitem), self._views, repeat(slice(None)), self._parts(image))
        ]

    def equals(self, image: np.ndarray) -> Iterable[bool]:
        """The lazy check that the state is still this one. It runs no Python code."""
        return map(
            operator.eq, map(memoryview.tobytes, self._views), map(bytes, self._parts(image))
        )

    def is_usable(self, image: np.ndarray) -> bool:
        """Whether a generator can draw from it, without reading outside its state."""
        is_whole = image.shape == (self._size,) and not image[IS_SPOILT]
        return bool(is_whole and image[INDEX] <= MERSENNE_WORDS)

    def _parts(self, image: np.ndarray) -> list[memoryview]:
        if not self.is_usable(image):
            raise ValueError("this is no state of the generator")
        return [*map(image.data.cast("B").__getitem__, self._spans)]


class PublicState:
    """The same access, through the `state` that NumPy documents."""

    def __init__(self, generator: Any) -> None:
        self.bits = bits = bits_of(generator)
        self.read: Callable[[], Any] = partial(getattr, bits, "state")
        self._restore: Step = setattr, bits, "state"
        if type(generator) is RandomState:
            self.read = partial(generator.get_state, legacy=False)
            self._restore = (generator.set_state,)
        # Their `state` is made by arithmetic on long ints, in which Python runs signal handlers.
        self.is_atomic = not isinstance(bits, PCG64 | PCG64DXSM)

    def is_usable(self, state: Any) -> bool:
        return True

    def write(self, state: Any) -> None:
        restore, *target = self._restore
        restore(*target, state)

    def steps(self, state: Any) -> list[Step]:
        return [(*self._restore, state)]

    def equals(self, state: Any) -> Iterable[bool]:
        now = map(marshal.dumps, map(operator.call, [self.read]), [_PLAIN_MARSHALLING])
        return map(marshal.dumps(state, _PLAIN_MARSHALLING).__eq__, now)


@cache
def layout_of(kind: Kind) -> Layout | None:
    """Find the fields of a state by giving them telltale values, or return None."""
    if sys.byteorder != "little" or kind.bits not in (random.Random, MT19937, PCG64, PCG64DXSM):
        return None
    generator = kind.seeded(1)
    core, scalars = _marked(generator)
    size = len(core) // 4 + FIELDS
    fields = []
    for place, pattern in [(0, core), *scalars.items()]:
        is_in_bits = place not in (HAS_GAUSS, GAUSS)
        owner = bits_of(generator) if is_in_bits else generator
        memory = ctypes.string_at(id(owner), type(owner).__basicsize__)
        if memory.count(pattern) != 1:
            return None
        start = 4 * (place % size)
        fields.append(_Field(is_in_bits, memory.index(pattern), slice(start, start + len(pattern))))
    layout, other = Layout(size, _merged(fields)), kind.seeded(2)
    ImageState(other, layout).write(ImageState(generator, layout).read())
    return layout if public_state(other) == public_state(generator) else None


def _marked(generator: Any) -> tuple[bytes, dict[int, bytes]]:
    """Give each field a value that stands out. Return the core's bytes, and those of the others."""
    index, word = 611, struct.Struct("I").pack
    if type(generator) is random.Random:
        version, (*key, _), gauss = generator.getstate()
        generator.setstate((version, (*key, index), gauss))
        return np.array(key, np.uint32).tobytes(), {INDEX: word(index)}
    access = PublicState(generator)
    state = access.read()
    inner, scalars = state["state"], {}
    if "key" in inner:
        core, inner["pos"], scalars[INDEX] = inner["key"].tobytes(), index, word(index)
    else:
        core = (inner["inc"] << 128 | inner["state"]).to_bytes(32, "little")
        state.update(has_uint32=0x1A2B3C4D, uinteger=0x5E6F7A8B)
        scalars = {HAS_HALF: word(state["has_uint32"]), HALF: word(state["uinteger"])}
    if type(generator) is RandomState:
        state.update(has_gauss=0x2C3D4E5F, gauss=0.123456789)
        scalars |= {HAS_GAUSS: word(state["has_gauss"]), GAUSS: struct.pack("d", state["gauss"])}
    access.write(state)
    return core, scalars


def _merged(fields: Sequence[_Field]) -> tuple[_Field, ...]:
    """Join the fields that are neighbours both in the object and in the image."""
    merged = [fields[0]]
    for field in fields[1:]:
        is_in_bits, offset, span = merged[-1]
        if field[:2] == (is_in_bits, offset + span.stop - span.start) and (
            field.span.start == span.stop
        ):
            merged[-1] = _Field(is_in_bits, offset, slice(span.start, field.span.stop))
        else:
            merged.append(field)
    return tuple(merged)


def public_state(generator: Any) -> bytes:
    """All that a script can learn of the state, in a form that compares."""
    is_standard = type(generator) is random.Random
    state = generator.getstate() if is_standard else PublicState(generator).read()
    return marshal.dumps(state, _PLAIN_MARSHALLING)


def _memory(owner: object, offset: int, size: int) -> memoryview:
    """A writable view of some of an object's own bytes, which keeps the object alive."""
    memory: Any = (ctypes.c_uint8 * size).from_address(id(owner) + offset)
    memory.owner = owner
    return memoryview(memory).cast("B")
