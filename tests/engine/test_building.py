"""Graphs, their scopes, and running them."""

import numpy as np
import pytest

from xla_launch.engine import (
    GraphBuilder,
    GraphError,
    Output,
    Shape,
    Variable,
    canonicalize,
    encapsulate,
    mark_for_compilation,
    ops,
    prune,
)

X = np.array([0.5, -1.0, 2.0], np.float32)


@pytest.fixture
def g():
    return GraphBuilder()


def chain(x):
    return ops.Tanh(x * 2 + 1) * x


def expected(x):
    return np.tanh(x * 2 + 1) * x


def test_a_graph_is_one_launch_for_each_shape(context, g):
    y = chain(g.placeholder(np.float32, [None], name="x"))
    for x in (X, X, X[:2]):
        result = context.run(g, y, {"x": x})
        np.testing.assert_allclose(result, expected(x), 1e-6)
        assert result.flags.writeable
    assert (context.stats().launches, context.stats().compilations) == (3, 2)


def test_names_and_typed_attributes(g):
    x = g.placeholder("float32", [None, 2])
    with g.name_scope("a"), g.name_scope("b"), g.attributes(_note=[1, 2]):
        first, second = (ops.LeakyRelu(x, alpha=1) for _ in range(2))
    assert (first.name, second.name) == ("a/b/LeakyRelu:0", "a/b/LeakyRelu_1:0")
    node = g.graph["a/b/LeakyRelu"]
    assert (node.attr("alpha", float), node.list_attr("_note", int)) == (1.0, (1, 2))
    assert g.graph["Placeholder"].attr("shape", Shape) == (-1, 2)
    assert canonicalize(node.op, node.attrs) == "tf.LeakyRelu[T=float32,_note={1,2},alpha=1.0]"
    assert node.location.file == __file__


def test_colocation_is_inherited_and_merged(g):
    with g.device("CPU"):
        a = g.constant(1.0, name="a")
    b = g.constant(2.0, name="b")
    with g.colocate_with(a):
        c = ops.Neg(b, name="c")
    with g.colocate_with(c), g.colocate_with("b"):
        ops.Neg(c, name="d")
    assert (g.graph["d"].attrs["_class"], g.graph["d"].device) == (("loc:@a", "loc:@b"), "cpu:0")
    with (
        pytest.raises(GraphError, match=r"node 'e' cannot be colocated: .*gpu:1.*'a' is on cpu:0"),
        g.device("gpu:1"),
        g.colocate_with(c),
    ):
        ops.Neg(c, name="e")


def test_cluster_scopes_stay_apart_and_an_outside_op_runs_between(context, g):
    x = g.placeholder(np.float32)
    with g.cluster("first"):
        y = x + 1
        with g.outside_compilation():
            y = ops.Exp(y, name="outside")
        y = y * 2
    with g.cluster("second"):
        y = y - 3
    np.testing.assert_allclose(context.run(g, y, {x: X}), np.exp(X + 1) * 2 - 3, 1e-6)
    assert context.stats().launches == 3
    [refusal] = context.snapshot().refusals
    assert (refusal.reason, refusal.file) == ("excluded", __file__)
    assert "'outside'" in refusal.detail


def test_the_public_passes_give_a_graph_that_runs(context, g):
    x = g.placeholder(np.float32, name="x")
    y, _ = chain(x), ops.Exp(x, name="unused")
    marked = mark_for_compilation(prune(g.graph, [y.output.node]))
    graph, [moved] = encapsulate(marked, "_XlaCluster", [y.output])
    assert "unused" not in graph
    assert (moved, graph["cluster_0"].op) == (Output("cluster_0"), "XlaLaunch")
    np.testing.assert_allclose(context.run(graph, moved, {"x": X}), expected(X), 1e-6)
    assert context.stats().launches == 1


def test_any_tensor_can_be_fed(context, g):
    first, second = ops.Split(0, g.placeholder(np.float32, name="x"), num_split=2, name="halves")
    y = chain(second)
    np.testing.assert_allclose(context.run(g, y, {"halves:1": X}), expected(X), 1e-6)
    assert context.run(g, [first, second], {second: [7.0], "x": X[:2]}) == [X[0], 7]


def test_variables_keep_their_order_and_their_values(context, g):
    total = Variable(X)
    with g:
        before = chain(total)
        with g.control_dependencies(total.assign(before)):
            after = chain(total)
        reset = total.assign(X)
    results = context.run(g, [before, after])
    np.testing.assert_allclose(results, [expected(X), expected(expected(X))], 1e-5)
    np.testing.assert_array_equal(total.numpy(), results[0])
    context.run(g, targets=[reset])
    np.testing.assert_array_equal(total.numpy(), X)
    assert context.stats().launches >= 2


def test_a_reference_variable_and_its_readers_stay_out_of_clusters(context, g):
    v = g.op("VariableV2", dtype=np.float32, shape=[3], name="v")
    with g.control_dependencies(ops.Assign(v, X)):
        y = chain(ops.Neg(v, name="reader"))
    marked = mark_for_compilation(g.graph)
    assert not any("_XlaCluster" in marked[name].attrs for name in ("v", "Assign", "reader"))
    np.testing.assert_allclose(context.run(g, y), expected(-X), 1e-6)
    assert context.stats().launches == 1


def test_random_nodes_draw_anew_and_repeat_for_a_seed(make_context, g):
    y = chain(g.op("RandomUniform", [4], dtype=np.float32, seed=7))
    contexts = make_context(), make_context(compile="never")
    (a, b), (c, d) = ([context.run(g, y), context.run(g, y)] for context in contexts)
    np.testing.assert_allclose([a, b], [c, d], 1e-6)
    assert not np.allclose(a, b)
    assert contexts[0].stats().launches == 2


def test_loops_and_branches_capture_what_they_read(context, g):
    x, n = g.placeholder(np.float32), g.placeholder(np.int32)

    def step(i, y):
        return i + 1, ops.cond(ops.Equal(i % 2, 0), lambda: y * x, lambda: y + x[i % 3])

    _, y = ops.while_loop(lambda i, y: i < n, step, [0, x])
    np.testing.assert_array_equal(context.run(g, y, {x: X, n: 3}), (X * X + X[1]) * X)
    np.testing.assert_array_equal(context.run(g, y, {x: X, n: 0}), X)
    assert (context.stats().launches, context.stats().compilations) == (2, 1)


def test_an_index_out_of_range_raises_from_compiled_code(context, g):
    x, i = g.placeholder(np.float32), g.placeholder(np.int32)
    y = chain(ops.GatherV2(x, i, 0, name="pick"))
    with pytest.raises(GraphError, match=r"node 'pick'.*not in \[0, 3\)"):
        context.run(g, y, {x: X, i: [1, 3]})
    assert context.stats().launches == 1


@pytest.mark.parametrize(
    ("feeds", "fetch", "message"),
    [
        ({}, "y", "placeholder 'x' was not fed"),
        ({"x": X.astype(float)}, "y", "the feed for 'x' is float64, not float32"),
        ({"x": X[None]}, "y", r"the feed for 'x' has shape \[1, 3\], not \[\?\]"),
        ({"x": ["a"]}, "y", "the feed for 'x' is wrong: string values cannot become float32"),
        ({"x": X, "x:0": X}, "y", "x:0 is fed twice"),
        ({"z": X}, "y", "a feed names 'z', which is not in the graph"),
        ({"x": X}, "y:1", "a fetch names y:1, but node 'y' has 1 output"),
        ({"x": X}, "y", r"node 'y' \(tf.AddV2\) cannot take \(float32\[3\], float32\[2\]\)"),
        ({"x": X}, "far", "node 'far': device 'tpu:7' is not present"),
    ],
)
def test_a_bad_run_names_the_node(context, g, feeds, fetch, message):
    x = g.placeholder(np.float32, [None], name="x")
    ops.AddV2(x, [1, 2], name="y")
    with g.device("tpu:7"):
        ops.Neg(x, name="far")
    with pytest.raises(GraphError, match=message):
        context.run(g, fetch, feeds)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda g, x: ops.Neg(x, name="x"), "already has a node named 'x'"),
        (lambda g, x: ops.Neg(x, name="a b"), "not a valid node name"),
        (lambda g, x: x + g.constant(1), "node 'AddV2'.*is int32, not float32"),
        (lambda g, x: g.constant(1) + 0.5, "float64 values cannot become int32"),
        (lambda g, x: g.constant(2**31), "outside the range of int32"),
        (lambda g, x: ops.MatMul(x), r"takes \(a, b\), and has 1 input"),
        (lambda g, x: ops.MatMul(x, x, transpose_a=1), "'transpose_a' has type int, not bool"),
        (lambda g, x: ops.MatMul(x, x, transposed=True), "no attribute 'transposed'"),
        (lambda g, x: ops.Cast(x), "lacks the attribute 'DstT'"),
        (lambda g, x: ops.BiasAdd(x, x, data_format="C"), "not one of NHWC, NCHW"),
        (lambda g, x: g.op("Nothing", x), "no op named 'Nothing'"),
        (lambda g, x: x + GraphBuilder().constant(1.0), "belongs to another graph"),
        (lambda g, x: bool(x > 0), "has no value yet"),
    ],
)
def test_a_bad_node_is_refused_as_it_is_built(g, build, message):
    with pytest.raises(GraphError, match=message):
        build(g, g.placeholder(np.float32, name="x"))
