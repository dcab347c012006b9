"""Short strings as integers, so that a graph can compare, select and store them.

A *letter* is a code point plus one, and zero marks the end. A *word* is an int64 with three
letters, of which the first is in the lowest bits. A string's *width* is its number of words.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any

import numpy as np

from xla_launch.frontends.numpy.symbolic.values import Compound, Deferred, Value

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.state.trace import Trace

LETTER_BITS = 21
LETTER_MASK = (1 << LETTER_BITS) - 1
LAST_LETTER = sys.maxunicode + 1
PER_WORD = 3
MAX_WIDTH = 10
MAX_LENGTH = PER_WORD * MAX_WIDTH
_SHIFTS = LETTER_BITS * np.arange(PER_WORD)


class Characters(Compound):
    """A short string that the graph computes. Its words are Python ints."""

    kind = str

    def __init__(self, words: tuple[Value, ...]) -> None:
        self.words = words

    @property
    def inner(self) -> tuple[Value, ...]:
        return self.words

    def with_inner(self, inner: tuple[Value, ...]) -> Compound:
        return Characters(inner)

    def is_like(self, other: Value) -> bool:
        return isinstance(other, Characters) and len(other.words) == len(self.words)

    def revived(self, t: Trace) -> Compound:
        return self

    def recipe(self, t: Trace) -> Deferred:
        return Deferred(lambda words: unpack(words), self.words, "")


def width_of(length: int) -> int | None:
    """Return the number of words for a string of this length, or None if it is too long."""
    return max(-(-length // PER_WORD), 1) if length <= MAX_LENGTH else None


def unpack(words: Sequence[int]) -> str:
    """Return the string with these words."""
    letters = (word >> shift & LETTER_MASK for word in words for shift in _SHIFTS.tolist())
    return "".join([chr(letter - 1) for letter in letters if letter])


def letters_of(strings: Sequence[str], room: int) -> np.ndarray:
    """Return a row of `room` letters for each string. It is a `ValueError` if one has more."""
    lengths = np.fromiter(map(len, strings), np.int64, len(strings))
    if lengths.max(initial=0) > room:
        raise ValueError("a string is too long")
    letters = np.array(strings, f"U{room}").view(np.int32).reshape(len(strings), room)
    if len(strings) == 1:
        letters[0, : lengths[0]] += 1
    else:
        letters += np.arange(room) < lengths[:, None]
    return letters


def encode(strings: Sequence[str], width: int) -> np.ndarray:
    """Return a row of words for each string. It is a `ValueError` if one is too long."""
    letters = letters_of(strings, PER_WORD * width).reshape(len(strings), width, PER_WORD)
    words: np.ndarray = letters @ (1 << _SHIFTS)
    return words


def decode(rows: np.ndarray) -> list[str]:
    """Return the string for each row of words."""
    count, room = len(rows), PER_WORD * rows.shape[1]
    letters = (rows[..., None] >> _SHIFTS & LETTER_MASK).reshape(count, room)
    is_letter = letters > 0
    strings: Any = (letters - is_letter).astype(np.int32, order="C").view(f"U{room}")
    # NumPy drops the null characters at the end of a string.
    return [*map(str.ljust, strings.ravel().tolist(), is_letter.sum(1).tolist(), repeat("\0"))]
