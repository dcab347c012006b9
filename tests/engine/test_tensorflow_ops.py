"""Every stateless op against TensorFlow's results, which graphs/make_op_cases.py recorded."""

import functools
from pathlib import Path

import numpy as np
import pytest

from tests.frontends.differential import Comparison
from xla_launch.engine import (
    Context,
    GraphBuilder,
    GraphError,
    Spec,
    export_graph_def,
    import_graph_def,
    ops,
    trace,
)
from xla_launch.graph.graph import every_node
from xla_launch.ops.registry import OPS
from xla_launch.ops.tensorflow.base import SIGNATURES

GRAPHS = Path(__file__).parent / "graphs"
EXPECTED = dict(np.load(GRAPHS / "op_cases.expected.npz"))


def imported(source):
    builder = GraphBuilder()
    import_graph_def(source, builder)
    return builder


@pytest.fixture(scope="module")
def cases():
    return imported(GRAPHS / "op_cases.pb")


def test_every_stateless_op_has_a_case(cases):
    stateless = {name for name in SIGNATURES if not OPS[name].stateful}
    assert stateless - {node.op for node in every_node(cases.graph)} == {"tf.AllReduce"}


@pytest.fixture(scope="module")
def run_cases(cases):
    """Runs every case in a mode, once."""

    @functools.cache
    def run(mode):
        context = Context(compile=mode)
        before = context.runtime.recorder.stats()
        results = context.run(cases, list(EXPECTED), dict(np.load(GRAPHS / "op_cases.inputs.npz")))
        during = context.runtime.recorder.stats() - before
        # Only Where, Unique and the Reshape ahead of it stay on the host.
        assert (during.launches > 0, during.fallbacks <= 3) == (mode == "always", True)
        return dict(zip(EXPECTED, results, strict=True))

    return run


@pytest.mark.slow
def test_compiled_results_have_the_bits_of_the_host(run_cases):
    for name, found in run_cases("always").items():
        Comparison().numbers(run_cases("never")[name], found, name)


@pytest.mark.parametrize("mode", ["never", "always"])
def test_results_are_tensorflows(run_cases, mode):
    results = run_cases(mode)
    for name, wanted in EXPECTED.items():
        found = results[name]
        tolerance = {"float16": 2e-3, "float32": 1e-5}.get(wanted.dtype.name, 0)
        np.testing.assert_allclose(found, wanted, tolerance, tolerance, err_msg=name, strict=True)


@pytest.mark.parametrize("mode", ["never", "always"])
@pytest.mark.parametrize("op", ["PreventGradient", "Identity"])
def test_a_gradient_that_the_graph_does_not_hold_is_an_error(op, mode):
    with GraphBuilder() as builder:
        x = builder.placeholder("float32", name="x")
        ops.symbolic_gradient(trace(getattr(ops, op), Spec("float32")), [x], [x])
    message = export_graph_def(builder)
    if op == "Identity":
        message.library.function[0].node_def[0].attr["_gradient_op_type"].s = b"CustomGradient-7"
    with pytest.raises(GraphError, match="forbids its gradient, or has a custom one"):
        Context(compile=mode).run(imported(message), message.node[-1].name, {"x": np.float32(1)})


def test_a_differentiated_call_is_exported_under_its_functions_name():
    square = trace(lambda a: a * a, Spec("float32"), name="Square")
    with GraphBuilder() as builder:
        outer = trace(lambda a: ops.call(square, a), Spec("float32"), name="outer")
        (slope,) = ops.symbolic_gradient(outer, [3.0], [1.0])
    message = export_graph_def(builder)
    functions = {f.signature.name: f for f in message.library.function}
    assert functions["outer"].node_def[0].op == "Square_1"
    assert Context().run(imported(message), slope.name) == 6


def test_an_old_placeholder_without_axes_takes_any_shape():
    builder = GraphBuilder()
    builder.op("Neg", builder.placeholder("int32", (), name="x"), name="y")
    message = export_graph_def(builder)
    message.versions.producer = 21
    assert Context().run(imported(message), "y", {"x": np.int32([1, 2])}).tolist() == [-1, -2]


@pytest.mark.parametrize("mode", ["never", "always"])
def test_a_product_has_numpys_sign_of_zero(mode, make_context):
    a, b = -np.zeros((2, 1)), np.ones((1, 2))
    einsums = {"ij,jk->ik": "ab", "ij,kl->ijk": "ab", "ij->i": "a", "ij->ji": "a"}
    with GraphBuilder() as builder:
        fed = {name: builder.placeholder("float64", name=name) for name in "ab"}
        x, y = fed.values()
        matmul = trace(ops.MatMul, Spec("float64"), Spec("float64"))
        fetches = [
            ops.MatMul(x, y),
            ops.BatchMatMulV2(x, y),
            ops.symbolic_gradient(matmul, [x, ops.Slice(y, [0, 0], [1, 1])], [x])[0],
            *(ops.Einsum([fed[n] for n in names], equation=e) for e, names in einsums.items()),
        ]
    arrays = {"a": a, "b": b}
    expected = [a @ b, a @ b, a @ b[:, :1]]
    expected += [np.einsum(e, *map(arrays.get, names)) for e, names in einsums.items()]
    context = make_context(compile=mode, min_cluster_size=1)
    results = context.run(builder, fetches, arrays)
    assert (context.stats().launches > 0) == (mode == "always")
    assert [x.tobytes() for x in results] == [x.tobytes() for x in expected]
