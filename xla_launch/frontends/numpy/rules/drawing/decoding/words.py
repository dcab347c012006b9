"""A generator's state that the graph carries through its loops, and decodes draws from."""

from __future__ import annotations

from collections.abc import Callable

from numpy.random import RandomState

from xla_launch.frontends.numpy.rules.drawing import states
from xla_launch.frontends.numpy.rules.drawing.decoding.engines import ENGINES, LOOKAHEAD, UINT32
from xla_launch.frontends.numpy.rules.drawing.decoding.reader import Reader, State
from xla_launch.frontends.numpy.rules.drawing.states import Kind
from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic.values import Buffer
from xla_launch.frontends.numpy.symbolic.views import View
from xla_launch.graph import TensorType
from xla_launch.ops.builder import Symbol

# What the draws after a top-up may expect to read. The rest is for long runs of rejections.
_WORDS_PER_TOP_UP = LOOKAHEAD // 2


class Words:
    """The state of one generator, in hidden buffers. `first_image` is the graph's input."""

    def __init__(self, t: Trace, kind: Kind) -> None:
        self.engine = ENGINES[kind.bits]
        size = self.engine.core_size + states.FIELDS
        self.first_image = t.g.placeholder(type_of(UINT32, [size]), 0)
        initial: list[Symbol] = []

        def unpack() -> Symbol:
            initial.extend(Reader.of_image(t.g, self.engine, self.first_image).state)
            return self.first_image

        t.g.at_top(unpack)
        self._buffers = [
            Buffer(x.type, View.whole(x.shape, None), 0, True, initial=x) for x in initial
        ]
        # A field that this kind of generator lacks is never carried.
        self._has_half = self.engine.window.dtype != UINT32
        self._has_gauss = kind.api is RandomState
        # For some positions, how many words may be read before the window needs a top-up.
        self._left: dict[Symbol, int] = {}

    def decode(self, t: Trace, decode: Callable[[Reader], Symbol], words: int) -> Symbol:
        """Draw one number on the current path. `words` is what it seldom reads more of."""
        reader = self._reader(t)
        left = self._left.get(reader.state.position, 0)
        if left < words:
            reader.top_up()
            left = _WORDS_PER_TOP_UP
        before, number = reader.state, decode(reader)
        reader.keep_if(t.path.condition, before)
        self._keep(t, reader.state)
        self._left[reader.state.position] = left - words
        t.deopt_if(reader.doubt)
        return number

    def decode_each(
        self, t: Trace, decode: Callable[[Reader, Symbol], Symbol], type_: TensorType
    ) -> Symbol:
        """Draw a vector of numbers on the current path. `decode` is also given each index."""
        reader = self._reader(t)
        numbers = reader.each(type_, lambda index: decode(reader, index))
        self._keep(t, reader.state)
        t.deopt_if(reader.doubt)
        return numbers

    def image(self, t: Trace) -> Symbol:
        """The state, on the current path."""
        return self._reader(t).image()

    def last_image(self, t: Trace) -> Symbol:
        """The state at the end of the region, on whichever path it ends."""
        reader = self._reader(t)
        reader.runs = True
        return reader.image()

    def adopt(self, t: Trace, image: Symbol) -> None:
        """Make an image the state, on the current path."""
        reader = self._reader(t)
        reader.adopt(image)
        self._keep(t, reader.state)

    def _reader(self, t: Trace) -> Reader:
        state = State(*map(t.contents, self._buffers))
        return Reader(t.g, self.engine, state, t.path.condition, t.has_numpys_bits)

    def _keep(self, t: Trace, state: State) -> None:
        exists = True, True, self._has_half, self._has_gauss, self._has_gauss
        for buffer, symbol, is_field in zip(self._buffers, state, exists, strict=True):
            if is_field and symbol is not t.contents(buffer):
                t.write(buffer, symbol)
