"""Seeded random programs whose last bits depend on NumPy's own code, its order and its strides.

An expression is written for a wanted shape, and each of its leaves is some view of an input that
is made to fit. In a shape, `RAGGED` stands for a length that changes with the loop's counter.
"""

import math
import random
import textwrap

RAGGED = "n"
TRIPS = 4
# Sums change their order at 8 and 128 elements, and NumPy reuses temporaries of 256 KiB.
SIZES, LONG_SIZES, HUGE = [1, 2, 3, 3, 4, 5, 7, 9, 17], [33, 70, 131, 150, 300], 1 << 16
DTYPES = [["f8"]] * 5 + [["f4"]] * 2 + [["c16"], ["c8"], ["f8", "f4"], ["f8", "c16"], ["f4", "c8"]]
ANYWHERE = ["sin", "cos", "tanh", "arctan", "arcsinh", "square", "abs", "conj"]
# These are applied only to numbers between 0 and 1.
IN_UNIT = ["exp", "expm1", "exp2", "log", "log1p", "log2", "log10", "sqrt", "tan", "sinh", "cosh",
           "arcsin", "arccos", "arctanh", "reciprocal"]  # fmt: skip
EXPONENTS = ["2", "3", "-1", "0.5", "2.0", "1.7", "-2", "1", "p", "i", "np.float32(0.5)"]
INPUTS = """
def unit(shape, dtype):
    x = rng.uniform(0.1, 0.9, shape)
    return (x + 0.4j * rng.random(shape) if dtype[0] == "c" else x).astype(dtype)
def signed(shape, dtype):
    return unit(shape, dtype) * rng.choice([-2, -1, -0.0, 1, 1, 3], shape).astype(dtype)
def subnormal(shape, dtype):
    return signed(shape, dtype) * np.finfo(dtype).tiny
# NumPy rounds the first such square of a process differently, and both runs share one process.
np.square(np.complex64(1)), np.square(np.complex128(1))
p, x, z, log = 1.3, 0.7, 0.3 - 0.6j, []
"""


class Writer:
    def __init__(self, seed):
        self.random, self.seed, self.inputs = random.Random(seed), seed, {}
        self.dtypes = self.random.choice(DTYPES)
        self.is_real = all(dtype[0] == "f" for dtype in self.dtypes)
        # A function that keeps the values of a recurrence small.
        self.damped = "np.tanh" if self.is_real else "np.sqrt"
        self.longest = self.random.choice([6, 12, 40, 150, 280])

    def pick(self, *choices):
        """One of the choices. A function is called, so that only the chosen one makes inputs."""
        choice = self.random.choice(choices)
        return choice() if callable(choice) else choice

    def rarely(self, chance):
        return self.random.random() < chance

    def room(self, shape):
        return math.prod(self.longest if size == RAGGED else size for size in shape)

    def size(self, beside=()):
        return self.pick(*LONG_SIZES if self.room(beside) < 30 and self.rarely(0.35) else SIZES)

    def shape(self, rank):
        shape = ()
        for _ in range(rank):
            shape = inserted(shape, self.random.randint(0, len(shape)), self.size(shape))
        return shape

    def input(self, shape, values):
        """The name of an array, which is often one that is in use already."""
        known = [name for name, (key, _) in self.inputs.items() if key == (shape, values)]
        if known and self.rarely(0.6):
            return self.pick(*known)
        maker = "signed" if values == "state" else values
        text = "{}({}, '{}')".format(maker, "{}", self.pick(*self.dtypes))
        name = f"a{len(self.inputs)}"
        layouts = [text.format(shape)] * 4 + [f"{text.format(shape[::-1])}.T"]
        if shape and values != "state":
            layouts += [f"{text.format((*shape, 2))}[..., 0]", f"{text.format(shape)}[::-1]"]
        self.inputs[name] = (shape, values), self.pick(*layouts)
        return name

    def view(self, shape, values=None, depth=2):
        """An input of this shape, or a strided, reversed or transposed view of another."""
        values = values or self.pick(*["unit", "signed"] * 4, "state", "state", "subnormal")

        def along(axis, size, index):
            base = self.view(replaced(shape, axis, size), values, depth - 1)
            return f"{base}[{':, ' * axis}{index}]"

        if RAGGED in shape:
            index = self.pick(":n", ":n", "-n:", "n - 1::-1")
            return along(shape.index(RAGGED), self.longest, index)
        if not shape:
            return f"{self.view((TRIPS,), values, 0)}[i]"
        if depth <= 0 or self.rarely(0.45):
            return self.input(shape, values)
        axis = self.random.randrange(len(shape))
        size = shape[axis]
        return self.pick(
            lambda: along(axis, size, "::-1"),
            lambda: along(axis, 2 * size, self.pick("::2", "1::2", "::-2")),
            lambda: along(axis, size + 1, self.pick("1:", ":-1")),
            lambda: along(axis, size + TRIPS, f"i:i + {size}"),
            lambda: f"{self.view(shape[::-1], values, depth - 1)}.T",
            lambda: f"{self.view((TRIPS, *shape), values, depth - 1)}[i]",
            lambda: f"{self.view((*shape, 2), values, depth - 1)}[..., i % 2]",
        )

    def array(self, shape, depth):
        """An expression of this shape."""
        if depth <= 0:
            return self.view(shape)
        kinds = [self.elementwise] * 4
        if self.room(shape) < 400:
            kinds += [self.reduction, self.reduction, self.product]
        if not shape:
            kinds += [self.number, self.number, self.selection]
        elif RAGGED not in shape:
            kinds.append(self.rearranged)
        return self.random.choice(kinds)(shape, depth - 1)

    def elementwise(self, shape, depth):
        def x():
            return self.array(shape, depth)

        def y():
            shapes = [shape, shape, shape, shape[1:], (*shape[:-1], 1)[: len(shape)]]
            return self.pick(lambda: self.array(self.pick(*shapes), depth - 1), x, "0.3", "p")

        def unit():
            return self.view(shape, "unit")

        anywhere = ANYWHERE if self.is_real else ["square", "abs", "conj"]
        in_unit = IN_UNIT if self.is_real else ["exp", "log", "sqrt", "reciprocal"]
        choices = [
            lambda: f"({x()} {self.pick(*'+-**')} {y()})",
            lambda: f"({y()} {self.pick(*'+*')} {x()})",
            lambda: f"np.multiply({x()}, {y()})",
            lambda: f"({y()} / {unit()})",
            lambda: f"np.{self.pick(*anywhere)}({x()})",
            lambda: f"np.{self.pick(*in_unit)}({unit()})",
            lambda: f"({unit()} ** {self.pick(*EXPONENTS)})",
            lambda: f"np.power({unit()}, {self.view(self.pick(shape, shape[1:]), 'signed')})",
            lambda: f"({x()} ** {self.pick('2', '3')})",
            lambda: f"np.where({unit()}.real > 0.4, {x()}, {y()})",
        ]
        if self.is_real:
            return self.pick(
                *choices,
                lambda: f"np.{self.pick('arctan2', 'hypot', 'logaddexp', 'maximum')}({x()}, {y()})",
                lambda: f"np.clip({x()}, {self.pick('0', '-0.0', y)}, 1)",
                lambda: f"np.cbrt({x()})",
            )
        return self.pick(*choices, lambda: f"({x()} * z)", lambda: f"np.angle({x()})")

    def number(self, shape, depth):
        """Arithmetic on Python's numbers, for which no ufunc runs."""

        def x():
            return f"float({self.array((), depth)}.real)"

        def unit():
            return f"{self.view((), 'unit')}.real"

        text = self.pick(
            lambda: f"math.{self.pick('sin', 'cos', 'tanh', 'atan', 'asinh', 'cbrt')}({x()})",
            lambda: f"math.{self.pick('exp', 'log', 'log1p', 'log10', 'acos', 'tan')}({unit()})",
            lambda: f"math.{self.pick('hypot', 'atan2', 'pow')}({unit()}, {x()} % 3)",
            lambda: f"float({unit()}) ** {self.pick(*EXPONENTS)}",
            lambda: f"abs(complex({x()}, p) {self.pick('* z', '/ z', '** 2', '** 3')})",
            lambda: f"sum({self.view((self.pick(2, 5, 9),))})",
        )
        return f"np.{'float64' if self.is_real else 'complex128'}({text})"

    def inner(self, beside):
        return RAGGED if self.room(beside) < 30 and self.rarely(0.25) else self.size(beside)

    def reduction(self, shape, depth):
        whole, axes = shape, []
        for _ in range(self.pick(1, 1, 1, 2) if len(shape) < 3 else 1):
            axis = self.random.randint(0, len(whole))
            whole = inserted(whole, axis, self.inner(whole))
            axes = [a + (a >= axis) for a in axes] + [axis]
        axis = f"axis={tuple(axes) if axes[1:] else axes[0]}" if shape else ""
        name = self.pick(
            *["sum"] * 4, "mean", "mean", "prod", *["std", "var", "max"] * self.is_real
        )
        if name == "prod":
            return f"{self.view(whole, 'unit')}.prod({axis})"
        if len(axes) == 1 and RAGGED not in whole and self.rarely(0.1):
            return f"np.linalg.norm({self.array(whole, depth)}, {axis})"
        return f"{self.array(whole, depth)}.{name}({axis})"

    def selection(self, shape, depth):
        """A reduction of the elements, or the rows, that a mask picks."""
        whole = self.shape(self.pick(1, 1, 2))
        mask = f"{self.view(whole[: self.pick(1, 2)], 'unit')}.real > 0.1 * i"
        picked = f"{self.array(whole, depth)}[{mask}]"
        return self.pick(
            f"{picked}.sum()",
            f"np.sum({self.damped}({picked}).sum(axis=0))",
            f"np.sum(({picked} * 0.3).sum(axis=-1))",
            f"np.prod({picked} * 0.01 + 1)",
        )

    def product(self, shape, depth):
        inner = self.inner(shape)
        if len(shape) > 2:
            if RAGGED in shape:
                return self.elementwise(shape, depth)
            left, right = (*shape[:-1], inner), (*self.pick((), shape[:-2]), inner, shape[-1])
            return f"({self.array(left, depth)} @ {self.array(right, depth - 1)})"
        cut = self.random.randint(0, 1) if len(shape) == 1 else len(shape) // 2
        left, right = (*shape[:cut], inner), (inner, *shape[cut:])
        a = self.array(left, depth)
        is_gram = len(shape) == 2 and left == right[::-1] and self.rarely(0.7)
        b = f"{a}.T" if is_gram else self.array(right, depth - 1)
        spellings = [f"({a} @ {b})", f"({a} @ {b})", f"np.dot({a}, {b})"]
        if RAGGED not in (*shape, inner):
            i, k = "i" * cut, "k" * (len(shape) - cut)
            spellings.append(f"np.einsum('{i}j,j{k}->{i}{k}', {a}, {b})")
        return self.pick(*spellings)

    def rearranged(self, shape, depth):
        """A copy or a view of an expression, whose memory order a later sum depends on."""
        axis = self.random.randrange(len(shape))
        size, before = shape[axis], ":, " * axis

        def x(wanted=shape):
            return self.array(wanted, depth)

        def resized(size):
            return x(replaced(shape, axis, size))

        return self.pick(
            lambda: f"{x(shape[::-1])}.T",
            lambda: f"{x()}[{before}::-1]",
            lambda: f"{x(shape[::-1])}.reshape({shape})",
            lambda: f"{x()}.{self.pick('copy()', 'real', f'astype({self.dtypes[-1]!r})')}",
            lambda: f"np.{self.pick('copy', 'array')}({x()})",
            lambda: f"np.roll({x()}, i, {self.pick(axis, None)})",
            lambda: f"np.cumsum({x()}, {axis})",
            lambda: f"np.diff({resized(size + 1)}, axis={axis})",
            lambda: f"np.concatenate([{x()}, {resized(2)}], {axis})[{before}2:]",
            lambda: f"np.stack([{x()}, {x()}], {axis})[{before}1]",
            lambda: f"{resized(3)}[{before}np.arange({size}) % 3]",
            lambda: f"({x()} if i % 2 else {x()})",
        )

    def statement(self, number):
        shape, depth = self.shape(self.pick(0, 0, 1, 1, 1, 2, 2, 3)), self.pick(1, 2, 2, 3)
        if self.rarely(0.04):
            shape = self.pick((HUGE,), (256, HUGE // 256))
        elif len(shape) == 2 and shape[0] < 100 and self.rarely(0.3):
            shape = shape[:1] * 2
        if not shape:
            return self.pick("log.append({})", "x = x * 0.5 + {}").format(self.array((), depth))
        value = self.array(shape, depth)
        if self.rarely(0.6):
            return f"r{number} = {value}"
        real = ".real" * (len(self.dtypes) > 1 and not self.is_real)
        if self.rarely(0.3):
            return f"{self.input(shape, 'state')} = {self.damped}({value}{real})"
        target = self.view(shape, "state")
        return self.pick(
            f"{target}[...] = {self.damped}({value}{real})",
            f"{target}[...] += 0.01 * {value}{real}",
            lambda: f"{target}[...] *= {self.view(shape, 'unit')}{real}",
            lambda: (
                f"np.{self.pick('square', 'exp')}({self.view(shape, 'unit')}{real}, out={target})"
            ),
            f"{self.damped}({target}, out={target})",
        )

    def program(self):
        lines = [self.statement(number) for number in range(self.random.randint(1, 3))]
        length = f"n = {self.longest} - i * {self.longest // 5}"
        text = f"for i in range({TRIPS}):\n" + indented([length, *lines])
        if self.rarely(0.3):
            names = ", ".join(["x", *self.inputs])
            results = ", ".join(line[:2] for line in lines if line[0] == "r")
            text = f"def main({names}):\n" + indented([text, f"return [{names}], [{results}]"])
            text += f"\nresult = main({names})"
        inputs = [f"{name} = {maker}" for name, (_, maker) in self.inputs.items()]
        return "\n".join([INPUTS, f"rng = np.random.default_rng({self.seed})", *inputs, text])


def inserted(shape, axis, size):
    return (*shape[:axis], size, *shape[axis:])


def replaced(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def indented(lines):
    return textwrap.indent("\n".join(lines), "    ")
