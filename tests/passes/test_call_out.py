"""The pass `call_out`: what it makes of a graph, and for which targets it runs."""

import numpy as np
import pytest

from tests.frontends.differential import compiled
from tests.passes.dumps import stages
from tests.passes.test_rewrites import Host, function_of, loop, read, types_of
from xla_launch.engine import Context
from xla_launch.graph.graph import every_node
from xla_launch.ops import lookup
from xla_launch.ops.typed_nodes import typed_nodes
from xla_launch.passes.pipeline import CALL_OUT, Target, optimize

X = np.random.default_rng(0).normal(size=(20, 30))


def called_out(function, *arrays, probe=None):
    """The ops after the pass, which must all be exact and compute the same bits."""
    after = CALL_OUT.run(function, types_of(arrays), probe)
    assert all(lookup(n).is_exact(*inputs) for n, inputs in typed_nodes(after, types_of(arrays)))
    for new, old in zip(Host().call(after, arrays), Host().call(function, arrays), strict=True):
        assert new.tobytes() == old.tobytes()
    return [node for node in every_node(after.body) if not lookup(node).free]


def callees(nodes):
    return [n.attrs.get("loop") or n.attrs["op"] for n in nodes if n.op.endswith("Call")]


def test_exact_ops_stay_as_they_are():
    function = function_of(lambda g, x: [g.op("Sqrt", g.op("Multiply", x, x))], X)
    assert CALL_OUT.run(function, types_of([X])) is function


@pytest.mark.parametrize(
    ("build", "expected"),
    [
        (lambda g, x: g.op("Tanh", x), ["numpy.tanh dd"]),
        (lambda g, x: g.op("Tanh", x, function="c.tanh"), ["c.tanh dd"]),
        (lambda g, x: g.op("MatMul", g.op("Transpose", x, axes=(1, 0)), x), ["numpy.matmul ddd"]),
        (lambda g, x: g.op("Sum", x, axes=(0, 1)), ["c.sum dd"]),
        (lambda g, x: g.op("Sum", x, axes=(0,)), []),
        (lambda g, x: g.op("Maximum", x, g.const(0.0)), []),
        (lambda g, x: g.op("Einsum", x, x, x, equation="ij,ij,ij->j"), ["Einsum"]),
    ],
    ids=["ufunc", "libm", "product", "pairwise sum", "sum of rows", "maximum", "no recipe"],
)
def test_an_inexact_op_becomes_exact_ops_or_a_call(build, expected):
    assert callees(called_out(function_of(lambda g, x: [build(g, x)], X), X)) == expected


def test_a_call_reads_a_slice_in_place():
    def build(g, x):
        rows = read(g, x, [g.const(3), g.const(0)], [5, 30])
        return [g.op("Exp", rows)]

    assert [node.op for node in called_out(function_of(build, X), X)] == ["NativeCall"]


@pytest.mark.parametrize("verdict", [True, False])
def test_xlas_own_function_is_used_in_a_loop_if_it_passes_the_probe(verdict):
    x = np.float64(0.5)
    function = loop(3, lambda g, i, x: [g.op("Sin", x, function="c.sin")], x)
    ops = {node.op for node in called_out(function, x, probe=lambda name, design: verdict)}
    assert ("Intrinsic" in ops, "NativeCall" in ops) == (verdict, not verdict)


def test_a_recipe_that_fails_its_trial_is_not_used(monkeypatch):
    monkeypatch.setattr("xla_launch.passes.call_out.sums.ACCUMULATORS", 4)
    monkeypatch.setattr("xla_launch.passes.call_out.trial._VERDICTS", {})
    function = function_of(lambda g, x: [g.op("Sum", x, axes=(1,))], X)
    assert callees(called_out(function, X)) == ["Sum"]


@pytest.mark.parametrize(
    "target",
    [Target("cpu", exact=False), Target("cpu", resident=True), Target("gpu"), Target("tpu")],
    ids=["fast", "eager JAX", "gpu", "tpu"],
)
def test_it_is_skipped_for(target):
    function = function_of(lambda g, x: [g.op("Tanh", x)], X)
    assert optimize(function, types_of([X]), target) is function


def test_it_cannot_be_disabled():
    with pytest.raises(ValueError, match="call_out"):
        Context(disable_passes=["call_out"])


@pytest.mark.parametrize(("numerics", "outcome"), [("exact", "changed"), ("fast", "skipped")])
def test_only_exact_code_calls_numpy(numerics, outcome, tmp_path):
    source = "x = np.linspace(0, 1, 99)\nfor i in range(9):\n    x = np.tanh(x) + 0.5"
    compiled(source, tolerance=8 * (numerics == "fast"), numerics=numerics, dump_ir=str(tmp_path))
    found = stages(tmp_path)
    assert f"call_out.{outcome}" in found
    assert ("xla_launch_native_call" in found["stablehlo"]) == (numerics == "exact")
