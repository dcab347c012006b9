"""Runs many ops in one executable, and on their host kernels, beside their faults."""

import functools
from dataclasses import dataclass

import numpy as np
import pytest

from tests.native.conftest import compiled
from xla_launch.graph import Shape, TensorType
from xla_launch.ops import lookup
from xla_launch.ops.builder import Builder, build_function
from xla_launch.ops.calls.layouts import Layout, as_attribute, canonical_strides
from xla_launch.ops.evaluation import evaluate
from xla_launch.passes.call_out import call_out

LAYOUTS = ("C", "Fortran", "gaps", "padded rows", "reversed", "broadcast")


@dataclass
class Outcome:
    label: str
    op: object
    operands: tuple
    attrs: dict
    type: TensorType
    has_predicate: bool
    compiled: np.ndarray = None
    host: np.ndarray = None
    flagged: np.ndarray = None


class Batch:
    """Collects calls of ops. `run` compiles them together and fills in their outcomes."""

    def __init__(self):
        self.g = Builder()
        self.fed, self.views = {}, {}
        self.outcomes, self.results = [], []

    def feed(self, array):
        if id(array) in self.views:
            return self.views[id(array)][0]
        if id(array) not in self.fed:
            self.fed[id(array)] = self.g.placeholder(TensorType.of(array)), array
        return self.fed[id(array)][0]

    def laid_out(self, x, layout, in_place=True):
        """A strided array with the values of `x`, or of its first row if it is broadcast.

        Its tensor is made by the ops that make such a view, or without `in_place` is a copy.
        """
        g, axes = self.g, tuple(range(x.ndim))
        if layout == "Fortran":
            base = x.T.copy()
            view, make = base.T, lambda t: g.op("Transpose", t, axes=axes[::-1])
        elif layout == "reversed":
            base = np.flip(x).copy()
            view, make = np.flip(base), lambda t: g.op("Reverse", t, axes=axes)
        elif layout == "broadcast":
            base = x[:1].copy()
            view = np.broadcast_to(base, x.shape)
            make = functools.partial(g.op, "Broadcast", shape=Shape(x.shape))
        elif layout == "C":
            view = base = x.copy()
            make = lambda t: t  # noqa: E731
        else:
            step = {"gaps": 2, "padded rows": 1}[layout]
            base = np.ones([step * n + 2 for n in x.shape], x.dtype)
            view = base[*(slice(1, 1 + step * n, step) for n in x.shape)]
            view[...] = x
            starts, attrs = [g.const(1)] * x.ndim, {"steps": (step,) * x.ndim}
            make = lambda t: g.op("Slice", t, *starts, sizes=Shape(x.shape), **attrs)  # noqa: E731
        tensor = make(self.feed(base)) if in_place else self.feed(view.copy())
        self.views[id(view)] = tensor, view
        return view

    def add(self, name, *operands, constants=(), **attrs):
        g = self.g
        inputs = [g.const(x) if i in constants else self.feed(x) for i, x in enumerate(operands)]
        return self._add(name, operands, inputs, attrs)

    def add_strided(self, name, *operands, cast=None, lengths=None, is_packed=False, **attrs):
        """Add an op that is told its operands' layouts, as the NumPy front end tells it.

        `lengths` has, for each operand, a scalar array by axis that is the run-time length.
        """
        lengths = lengths or [{}] * len(operands)
        inputs, layouts = [*map(self.feed, operands)], []
        for i, (x, ragged) in enumerate(zip(operands, lengths, strict=True)):
            strides = canonical_strides(x.shape, x.strides, x.itemsize)
            layouts.append(Layout(x.dtype, strides, tuple(ragged), is_packed and bool(ragged)))
            if cast and x.dtype != cast:
                inputs[i] = self.g.op("Cast", inputs[i], dtype=np.dtype(cast))
        if layouts != [*map(Layout.dense, inputs)]:
            attrs["layouts"] = as_attribute(layouts)
        inputs += [self.feed(n) for ragged in lengths for n in ragged.values()]
        return self._add(name, operands, inputs, attrs)

    def _add(self, name, operands, inputs, attrs):
        g = self.g
        result = g.op(name, *inputs, **attrs)
        op = result.step.op
        assert op.accepts(*(t.type for t in inputs))
        assert 0 <= op.cost(result.step.node, [t.type for t in inputs], [result.type]) < 1
        fault = op.error_predicate(g, result, *inputs)
        self.results += [result, fault or g.const(False)]
        label = f"{name}({', '.join(str(t.type) for t in inputs)}) {attrs}"
        self.outcomes.append(Outcome(label, op, operands, attrs, result.type, fault is not None))
        return self.outcomes[-1]

    def launcher(self, tensors, exact=True, loop=None):
        """A function that gives the compiled values of `tensors`, from the arrays as they are then.

        With `loop`, they are computed in a loop's body, which is "whole" or in "separate" kernels.
        """
        parameters, arrays = zip(*self.fed.values(), strict=True)
        function = build_function(parameters, tensors)
        if loop:
            function, arrays = _in_a_loop(function, parameters, tensors), (np.array(2), *arrays)
        options = {"whole_loops": loop == "whole", "disabled_passes": ("sink_live_outs",)}
        executable = compiled(function, arrays, exact, **options)
        return lambda: [*map(np.asarray, executable(arrays))]

    def compile(self, tensors, exact=True, loop=None):
        """The compiled values of `tensors`."""
        return self.launcher(tensors, exact, loop)()

    def run(self, exact=True, loop=None):
        assert self.outcomes
        found = self.compile(self.results, exact, loop)
        tensors, arrays = zip(*self.fed.values(), strict=True)
        with np.errstate(all="ignore"):
            host = evaluate(
                build_function(tensors, self.results),
                arrays,
                lambda node, inputs: lookup(node).run(node, None, *inputs),
            )
        for i, outcome in enumerate(self.outcomes):
            outcome.compiled, outcome.host = found[2 * i], np.asarray(host[2 * i])
            outcome.flagged = np.broadcast_to(found[2 * i + 1], outcome.type.shape)
            assert not exact or np.array_equal(found[2 * i + 1], host[2 * i + 1]), outcome.label
            assert TensorType.of(outcome.compiled) == outcome.type, outcome.label
            assert TensorType.of(outcome.host) == outcome.type, outcome.label
        return self.outcomes

    def host_calls(self):
        """The labels of the calls for which no recipe fits."""
        parameters = [tensor for tensor, _ in self.fed.values()]
        function = build_function(parameters, self.results[::2])
        function = call_out(function, tuple(x.type for x in parameters))
        ops = [function.body[result.node].op for result in function.results]
        return [x.label for x, op in zip(self.outcomes, ops, strict=True) if op == "HostCall"]


def _in_a_loop(function, parameters, results):
    """A function that first takes a count, and computes `function` in the last of so many trips."""
    g = Builder()
    trip, count = (g.placeholder(TensorType.of(np.array(0))) for _ in range(2))
    carried, fixed = ([g.placeholder(x.type) for x in xs] for xs in (results, parameters))
    state, following = [trip, *carried, count, *fixed], g.op("Add", trip, g.const(1))
    # Operands that change keep XLA from moving the work out of the loop.
    is_last = g.op("Equal", following, count)
    operands = [g.op("Select", is_last, x, _zeros(g, x)) for x in fixed]
    values = evaluate(function, operands, functools.partial(_rebuilt, g))
    cond = build_function(state, [g.op("Less", trip, count)])
    body = build_function(state, [following, *values])
    initial = [g.const(0), *(_zeros(g, x) for x in results), count, *fixed]
    return build_function([count, *fixed], g.outputs("While", *initial, cond=cond, body=body)[1:])


def _zeros(g, like):
    return g.op("Broadcast", g.const(0, like.dtype), shape=Shape(like.shape))


def _rebuilt(g, node, inputs):
    if node.op == "Const":
        return g.const(node.attrs["value"])
    return g.op(node.op, *inputs, **node.attrs)


class Samples:
    """Seeded operands, and ways to compare results."""

    dtypes = tuple(map(np.dtype, "?bhilBHILefdFD"))

    def __init__(self):
        self.rng = np.random.default_rng(0)

    def ordinary(self, dtype, shape):
        dtype = np.dtype(dtype)
        if dtype.kind in "biu":
            return np.asarray(
                self.rng.integers(-9, 10, shape)
                if dtype.kind != "b"
                else self.rng.random(shape) < 0.5
            ).astype(dtype)
        real, imag = self.rng.normal(0, 2, (2, *shape))
        return np.asarray(real + 1j * imag if dtype.kind == "c" else real).astype(dtype)

    @staticmethod
    @functools.cache
    def edges(dtype):
        dtype = np.dtype(dtype)
        if dtype.kind == "b":
            return np.array([False, True])
        if dtype.kind in "iu":
            info = np.iinfo(dtype)
            small = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 63, 64, 65, info.max // 2]
            values = [*small, *(-n for n in small), info.max, info.min, info.min + 1]
            return np.array(sorted({n for n in values if n >= info.min}), dtype)
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.5, 1, 3, info.max, info.max**0.75, np.inf, np.nan]
        if dtype.kind == "f":
            sizes += [0.1, 1.5, 2, 2.5, 1 - info.epsneg, 1 / info.eps + 1, info.tiny**0.25, 1000]
            sizes += [info.tiny, info.tiny * 0.7]
        parts = np.array([*sizes, *(-x for x in sizes)], info.dtype)
        if dtype.kind == "f":
            return parts
        return np.stack(np.meshgrid(parts, parts), -1).view(dtype).ravel()

    @staticmethod
    def identical(x, y):
        """Elementwise: the same bits, or both NaN."""
        if x.dtype.kind == "c":
            return Samples.identical(x.real, y.real) & Samples.identical(x.imag, y.imag)
        return ((x == y) & (np.signbit(x) == np.signbit(y))) | (np.isnan(x) & np.isnan(y))

    @staticmethod
    def assert_bits(outcome, expected):
        """Assert that the compiled code and the host kernel both give exactly this."""
        expected = np.asarray(expected)
        for where, found in [("compiled", outcome.compiled), ("host", outcome.host)]:
            assert TensorType.of(found) == TensorType.of(expected), outcome.label
            assert Samples.identical(found, expected).all(), f"{where}: {outcome.label}"

    @staticmethod
    def ulps(got, expected):
        """Elementwise error. It is infinite unless zeros and values that are not finite match."""
        info = np.finfo(expected.dtype)
        with np.errstate(all="ignore"):
            size = np.maximum(abs(expected.real), abs(expected.imag))
            error = abs(got - expected) / np.spacing(np.minimum(size, info.max / 2))
        error = np.where(np.isfinite(error) & (size != 0), error, np.inf)
        return np.where(Samples.identical(got, expected), 0, error)


@pytest.fixture
def batch():
    return Batch()


@pytest.fixture
def samples():
    return Samples()
