"""Exporting functions, and lowering for devices that need not be present."""

import importlib

import jax
import numpy as np
import pytest

from examples.cooling_service import cool
from examples.knapsack import best_values
from xla_launch.backend.jax_compat import our_settings
from xla_launch.backend.lowering import XlaLowering
from xla_launch.engine import GraphError, Spec, export_stablehlo, ops, trace
from xla_launch.passes.pipeline import Target, optimize
from xla_launch.runtime.devices import list_devices
from xla_launch.testing.isolation import OPEN

X = np.linspace(-1, 1, 3000, dtype=np.float32).reshape(50, 60)


def model(x):
    hidden = ops.Softmax(x @ X.T)
    return ops.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, y @ hidden), [0, hidden])[1]


def test_one_function_runs_eagerly_traced_and_exported(context):
    eager, function = model(ops.constant(X)).numpy(), trace(model, X)
    exported = export_stablehlo(function, platforms=["cpu", "cuda", "tpu"])
    assert "stablehlo.while" in exported.mlir_module()
    assert "xla_launch_" not in exported.mlir_module()
    reloaded = jax.export.deserialize(exported.serialize())
    np.testing.assert_allclose([ops.call(function, X), reloaded.call(X)], [eager] * 2, 1e-4, 1e-6)
    assert context.stats().launches == 1


@pytest.mark.parametrize(
    ("function", "spec", "message"),
    [
        (model, Spec(np.float32, [None, 60]), "parameter 'x' needs a known shape"),
        (lambda x: ops.Unique(x)[0], X[0], r"node 'Unique' \(tf.Unique\) runs on the host"),
        (lambda n: ops.Fill([n], 1.0), 3, r"node 'Fill'.*cannot be exported"),
    ],
)
def test_what_cannot_be_exported_is_named(function, spec, message):
    with pytest.raises(GraphError, match=message):
        export_stablehlo(trace(function, spec))


@pytest.mark.parametrize(("platform", "target"), [("gpu", "cuda"), ("tpu", "tpu")])
def test_the_examples_clusters_lower_for_accelerators(xla, platform, target):
    best_values(np.array([3, 4, 7]), np.array([2.5, 4.5, 7.5]), capacity=50)
    cool(np.ones((8, 8)), 30)
    importlib.reload(importlib.import_module("examples.ripples"))
    clusters = [cluster.details for cluster in OPEN[-1].snapshot().clusters]
    assert len(clusters) >= 3
    for cluster in clusters:
        optimized = optimize(cluster.function, cluster.types, Target(platform))

        def lower(one, *arguments, function=optimized):
            return XlaLowering(jax, platform, one).call(function, arguments)

        with our_settings(jax):
            specs = [jax.ShapeDtypeStruct(t.shape, t.dtype) for t in cluster.types]
            exported = jax.export.export(jax.jit(lower), platforms=[target])(1.0, *specs)
        assert exported.platforms == (target,) and "xla_launch_" not in exported.mlir_module()


def test_a_function_runs_on_the_gpu(make_context):
    if "gpu:0" not in [device.name for device in list_devices()]:
        pytest.skip("there is no GPU")
    context = make_context(device="gpu")
    plain = make_context(compile="never", device="cpu").call(trace(model, X), X)
    np.testing.assert_allclose(context.call(trace(model, X), X), plain, 1e-4, 1e-6)
    assert context.snapshot().launches == {"gpu:0": 1}
