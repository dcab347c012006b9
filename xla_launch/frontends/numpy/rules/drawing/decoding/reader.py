"""Emitting the reads of a generator's raw words, and the loops that draw until one is accepted."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xla_launch.frontends.numpy.rules.drawing import states
from xla_launch.frontends.numpy.rules.drawing.decoding.engines import UINT32, UINT64, Engine
from xla_launch.frontends.numpy.rules.drawing.graph_loops import emit_while, only_if
from xla_launch.frontends.numpy.symbolic.emitter import BOOL, FLOAT, INT, Condition, Emitter
from xla_launch.graph import Attribute, TensorType
from xla_launch.ops.builder import Symbol

LOW_HALF = (1 << 32) - 1


class State(NamedTuple):
    """A generator's state in the graph. `half` is the kept half word, plus 2**32 until used."""

    window: Symbol
    position: Symbol
    half: Symbol
    has_gauss: Symbol
    gauss: Symbol


class Reader:
    """Moves a `state` on through the words that it reads. Words are uint64 tensors.

    - `runs`: where the draw is really made. Elsewhere its loops do not start.
    - `doubt`: where the graph cannot tell what the real function would do.
    - `is_exact`: whether functions must have the C library's bits.
    """

    def __init__(
        self, g: Emitter, engine: Engine, state: State, runs: Condition, is_exact: bool
    ) -> None:
        self.g, self.engine, self.state = g, engine, state
        self.runs, self.is_exact = runs, is_exact
        self.doubt: Condition = False
        self.has_wide_words = engine.window.dtype == UINT64

    @classmethod
    def of_image(cls, g: Emitter, engine: Engine, image: Symbol) -> Reader:
        zero = g.symbol(0)
        blank = State(g.zeros(engine.window), zero, zero, g.symbol(False), g.const(0.0))
        reader = cls(g, engine, blank, True, True)
        reader.adopt(image)
        return reader

    def op(self, name: str, *operands: Symbol | float, **attrs: Attribute) -> Symbol:
        """Emit an op. A number takes the dtype of the symbols among the operands."""
        dtype = next(x.dtype for x in operands if isinstance(x, Symbol))
        symbols = (x if isinstance(x, Symbol) else self.g.const(x, dtype) for x in operands)
        return self.g.op(name, *symbols, **attrs)

    def bits(self, word: Symbol, shift: int, count: int) -> Symbol:
        """`count` bits of a word, from bit `shift` up."""
        word = self.op("RightShift", word, shift) if shift else word
        return word if shift + count == 64 else self.op("BitwiseAnd", word, (1 << count) - 1)

    def as_float(self, word: Symbol) -> Symbol:
        """A word of at most 53 bits as a float. The CPU converts signed integers faster."""
        return self.g.cast(self.g.cast(word, INT), FLOAT)

    def item(self, vector: Symbol, index: Symbol) -> Symbol:
        return self.g.reshape(self.g.slice(vector, [index], [1]), ())

    def words(self, count: int) -> Symbol:
        """The next raw words, in the engine's own dtype. The position stays."""
        start = self.op("Add", self.state.position, self.engine.first_word)
        return self.g.slice(self.state.window, [start], [count])

    def skip(self, count: Symbol | int) -> None:
        self.state = self.state._replace(position=self.op("Add", self.state.position, count))

    def next32(self) -> Symbol:
        if not self.has_wide_words:
            return self._word()
        g, before = self.g, self.state
        word, kept = self._word(), self.op("BitwiseAnd", before.half, LOW_HALF)
        has_half = self.op("Less", LOW_HALF, before.half)
        fresh = self.op("BitwiseOr", g.cast(self.bits(word, 32, 32), INT), LOW_HALF + 1)
        self.state = before._replace(
            position=g.select(has_half, before.position, self.state.position),
            half=g.select(has_half, kept, fresh),
        )
        return g.select(has_half, g.cast(kept, UINT64), self.bits(word, 0, 32))

    def next64(self) -> Symbol:
        if self.has_wide_words:
            return self._word()
        return self.op("BitwiseOr", self.op("LeftShift", self._word(), 32), self._word())

    def next_double(self) -> Symbol:
        """A float from 0 up to 1, made of 53 bits."""
        if self.has_wide_words:
            whole = self.bits(self._word(), 11, 53)
        else:
            high = self.op("LeftShift", self.op("RightShift", self._word(), 5), 26)
            whole = self.op("BitwiseOr", high, self.op("RightShift", self._word(), 6))
        return self.op("Multiply", self.as_float(whole), 2.0**-53)

    def _word(self) -> Symbol:
        word = self.g.cast(self.g.reshape(self.words(1), ()), UINT64)
        self.skip(1)
        return word

    def keep_if(self, condition: Condition, before: State) -> None:
        """Go back to an earlier state, unless the condition holds."""
        pairs = zip(self.state, before, strict=True)
        self.state = State(*(self.g.select(condition, new, old) for new, old in pairs))

    def repeat(
        self, again: Condition, values: Sequence[Symbol], step: Callable[..., Sequence[Symbol]]
    ) -> list[Symbol]:
        """While `again` holds, let `step` turn the values into another `again` and other values.

        It may read words. Return the last values.
        """
        g, outer = self.g, self.state

        def holds(position: Symbol, half: Symbol, again: Symbol, *values: Symbol) -> Condition:
            return g.both(again, self.op("LessEqual", position, self.engine.end))

        def body(position: Symbol, half: Symbol, again: Symbol, *values: Symbol) -> list[Symbol]:
            self.state = outer._replace(position=position, half=half)
            results = step(*values)
            return [self.state.position, self.state.half, *results]

        initial = [outer.position, outer.half, g.symbol(g.both(self.runs, again)), *values]
        position, half, _, *results = emit_while(g, initial, holds, body)
        self.state = outer._replace(position=position, half=half)
        return results

    def each(self, type_: TensorType, decode: Callable[[Symbol], Symbol]) -> Symbol:
        """Where `runs` holds, fill a vector with `decode(index)`, topping up as it goes."""
        g, runs = self.g, self.runs
        count = g.select(runs, g.symbol(type_.size), g.symbol(0))

        def body(index: Symbol, numbers: Symbol, doubt: Symbol, *state: Symbol) -> list[Symbol]:
            self.state, self.runs, self.doubt = State(*state), True, doubt
            self.top_up()
            numbers = g.update_slice(numbers, g.reshape(decode(index), [1]), [index])
            return [self.op("Add", index, 1), numbers, g.symbol(self.doubt), *self.state]

        initial = [g.symbol(0), g.zeros(type_), g.symbol(self.doubt), *self.state]
        _, numbers, doubt, *state = emit_while(
            g, initial, lambda index, *_: self.op("Less", index, count), body, type_.size
        )
        self.state, self.runs, self.doubt = State(*state), runs, g.condition(doubt)
        return numbers

    def top_up(self) -> None:
        """Refill the window, if it may have fewer than `LOOKAHEAD` words left."""
        g, engine = self.g, self.engine

        def is_due(window: Symbol, position: Symbol) -> Condition:
            is_low = self.op("Less", engine.refill_after, position)
            return g.both(is_low, self.op("LessEqual", position, engine.end))

        window, position = emit_while(g, self.state[:2], is_due, lambda *x: engine.refilled(g, *x))
        self.state = self.state._replace(window=window, position=position)

    def image(self) -> Symbol:
        """The state as an image. It is only made where `runs` holds."""
        g, (window, position, half, has_gauss, gauss) = self.g, self.state

        def made(_: Symbol) -> list[Symbol]:
            core, index = self.engine.exported(g, window, position)
            is_spoilt = self.op("Less", self.engine.end, position)
            fields = is_spoilt, index, self.op("RightShift", half, 32), half, has_gauss
            words = [g.reshape(g.cast(x, UINT32), [1]) for x in fields]
            return [g.concatenate([core, *words, g.op("Bitcast", gauss, dtype=UINT32)], 0)]

        blank = g.zeros(TensorType(UINT32, (self.engine.core_size + states.FIELDS,)))
        return only_if(g, self.runs, [blank], made)[0]

    def adopt(self, image: Symbol) -> None:
        """Take the state from an image, where `runs` holds."""
        g, size = self.g, image.shape[0]

        def field(place: int) -> Symbol:
            return g.cast(self.item(image, g.symbol(size + place)), INT)

        def taken(window: Symbol, *_: Symbol) -> list[Symbol]:
            has_half = self.op("LeftShift", self.op("Minimum", field(states.HAS_HALF), 1), 32)
            return [
                *self.engine.imported(g, window, image, field(states.INDEX)),
                self.op("BitwiseOr", has_half, field(states.HALF)),
                g.cast(field(states.HAS_GAUSS), BOOL),
                g.op("Bitcast", g.slice(image, [size + states.GAUSS], [2]), dtype=FLOAT),
            ]

        self.state = State(*only_if(g, self.runs, self.state, taken))
