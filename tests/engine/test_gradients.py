"""Gradients, against finite differences and `jax.grad`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from xla_launch.engine import (
    GradientTape,
    GraphBuilder,
    GraphError,
    Variable,
    custom_gradient,
    mark_for_compilation,
    ops,
    trace,
)

X = np.random.default_rng(0).uniform(0.2, 0.9, (3, 4))
K = np.random.default_rng(1).normal(size=(2, 2, 1, 2))
WINDOW = {"strides": [1, 1, 1, 1], "padding": "SAME"}
UNARY = "Abs Acos Asin Atan Cos Cosh Elu Erf Erfc Exp Expm1 LeakyRelu Log Log1p LogSoftmax"
UNARY += " Reciprocal Relu Relu6 Rsqrt Selu Sigmoid Sin Sinh Softmax Softplus Softsign Sqrt Tan"
BINARY = "Atan2 DivNoNan FloorMod Maximum Minimum Pow RealDiv SquaredDifference Sub"


def image(x):
    return ops.Reshape(x, [1, 3, 4, 1])


def halve_until_small(x):
    return ops.while_loop(lambda y: ops.Max(y, [0, 1]) > 0.2, lambda y: y * y * 0.5 + x / 8, [x])[0]


CASES = {
    **{name: getattr(ops, name) for name in UNARY.split()},
    **{name: lambda x, op=name: getattr(ops, op)(x, x[0] + 0.013) for name in BINARY.split()},
    **{op: lambda x, op=op: getattr(ops, op)(x, 1) for op in ("Sum", "Prod", "Max", "Mean")},
    "Cumsum": lambda x: ops.Cumsum(x, 1, exclusive=True, reverse=True),
    "MatMul": lambda x: ops.MatMul(x, x, transpose_a=True),
    "Einsum": lambda x: ops.Einsum([x, x], equation="ij,kj->ik"),
    "GatherV2": lambda x: ops.GatherV2(x, [3, 0, 3], 1),
    "StridedSlice": lambda x: x[::-2, 1:],
    "Split": lambda x: ops.Split(1, x, num_split=2)[1],
    "Tile": lambda x: ops.ConcatV2([ops.Tile(x, [2, 1]), x], 0),
    "MirrorPad": lambda x: ops.MirrorPad(x, [[1, 0], [2, 1]], mode="REFLECT"),
    "SelectV2": lambda x: ops.SelectV2(x > 0.5, x * x, -x),
    "Conv2D": lambda x: ops.Conv2D(image(x), ops.constant(K) * x[0, 0], **WINDOW),
    "Depthwise": lambda x: ops.DepthwiseConv2dNative(image(x), K, **WINDOW),
    "MaxPool": lambda x: ops.MaxPool(image(x), ksize=[1, 2, 2, 1], **WINDOW),
    "AvgPool": lambda x: ops.AvgPool(image(x), ksize=[1, 2, 2, 1], **WINDOW),
    "cond": lambda x: ops.cond(x[0, 0] > 0, lambda: x * x, lambda: x),
    "while": halve_until_small,
}


def scalar(y):
    return ops.Sum(ops.Reshape(ops.Sin(y), [-1]), 0)


def taped(function, x):
    with GradientTape() as tape:
        tape.watch(x := ops.Identity(x))
        y = function(x)
    return tape.gradient(y, x)


def difference(function, direction):
    ahead, behind = (float(function(ops.constant(X + h * direction))) for h in (1e-6, -1e-6))
    return (ahead - behind) / 2e-6


@pytest.mark.parametrize("name", CASES)
def test_the_tape_agrees_with_finite_differences(context, name):
    def function(x):
        return scalar(CASES[name](x))

    gradient = taped(function, X).numpy()
    for direction in np.random.default_rng(2).normal(size=(2, *X.shape)):
        assert (gradient * direction).sum() == pytest.approx(difference(function, direction), 1e-5)


def test_compiled_gradients_agree_with_the_tape(context):
    functions = [
        lambda x, f=f: scalar(f(x)) for n, f in CASES.items() if n not in ("cond", "while")
    ]
    whole = trace(lambda x: ops.AddN([f(x) for f in functions]), X)
    [gradient] = ops.symbolic_gradient(whole, [X], [1.0])
    np.testing.assert_allclose(gradient, sum(taped(f, X).numpy() for f in functions), 1e-9)
    assert context.stats().launches == 1


@pytest.mark.parametrize("name", ["cond", "while"])
def test_traced_control_flow_has_the_eager_gradient(context, name):
    [gradient] = ops.symbolic_gradient(trace(CASES[name], X), [X], [1.0])
    np.testing.assert_allclose(gradient, taped(CASES[name], X), 1e-12)


def test_first_and_second_derivatives_are_jaxs(context):
    def ours(x):
        return scalar(ops.Softmax(ops.Tanh(x @ ops.Transpose(x, [1, 0]))) * x[:, :3])

    def theirs(x):
        return jnp.sin(jax.nn.softmax(jnp.tanh(x @ x.T)) * x[:, :3]).sum()

    with jax.enable_x64(True):
        wanted = jax.jit(jax.grad(lambda x: jnp.sin(jax.grad(theirs)(x)).sum()))(X)

    def second(x):
        return taped(lambda x: scalar(taped(ours, x)), x)

    np.testing.assert_allclose(second(X), wanted, 1e-9)
    np.testing.assert_allclose(ops.call(trace(second, X), X), wanted, 1e-9)
    assert context.stats().launches


def test_a_symbolic_gradient_is_clustered_exactly_when_its_function_compiles():
    def unique(x):
        return ops.Unique(x)[0]

    plain, stubborn = trace(lambda x: x * x, X[0]), trace(unique, X[0])
    for function, gradient, is_clustered in (
        (plain, None, True),
        (stubborn, None, False),
        (stubborn, trace(lambda x, dy: x * dy, X[0], X[0]), True),
        (plain, trace(lambda x, dy: unique(dy), X[0], X[0]), False),
    ):
        x = (g := GraphBuilder()).placeholder(X.dtype)
        rule = {"gradient": gradient} if gradient else {}
        ops.SymbolicGradient([x, x], f=function, Tout=[X.dtype], name="it", **rule)
        marked = mark_for_compilation(g.graph, min_cluster_size=1)
        assert ("_XlaCluster" in marked["it"].attrs) == is_clustered


def test_custom_gradients_replace_the_derived_one(context):
    @custom_gradient(lambda x, dy: dy * x)
    def rounded(x):
        return ops.Round(x)

    def function(x):
        return rounded(x * 3) * 2

    np.testing.assert_allclose(taped(function, X), X * 18)
    np.testing.assert_allclose(ops.symbolic_gradient(trace(function, X), [X], [1.0])[0], X * 18)
    context.add_function(trace(lambda x: x, X, name="flip"), trace(lambda x, dy: -dy, X, X))
    np.testing.assert_array_equal(taped(lambda x: context.call("flip", x), X), -np.ones_like(X))
    assert context.stats().launches == 1


def test_paths_add_up_and_an_unconnected_source_has_none(context):
    x, other = ops.constant(3.0), ops.constant(1.0)
    with GradientTape(persistent=True) as tape, GradientTape() as once:
        tape.watch(x, other)
        once.watch(x)
        y = x * x + x + ops.StopGradient(other) + ops.Cast(other > 0, DstT=np.float32)
    dx, by_other = tape.gradient(y, [x, other])
    assert (float(dx), by_other, float(tape.gradient(y, x, upstream=2))) == (7, None, 14)
    once.gradient(y, x)
    with pytest.raises(RuntimeError, match="persistent=True"):
        once.gradient(y, x)


def test_variables_are_watched_also_inside_calls(context):
    w = Variable(2.0)
    scaled = trace(lambda x: x * w * w, 0.0)
    with GradientTape() as tape:
        y = ops.call(scaled, 3.0) + w
    w.assign_sub(tape.gradient(y, w))
    assert float(w) == 2 - 13
    looped = trace(lambda x: ops.while_loop(lambda y: y > 0, lambda y: y + w, [x]), 0.0)
    with GradientTape() as tape:
        y = ops.call(looped, 3.0)
    with pytest.raises(GraphError, match="inside a traced loop"):
        tape.gradient(y, w)
