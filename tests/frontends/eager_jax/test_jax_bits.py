"""The ways in which compiling calls together could change eager JAX's bits."""

import pytest

from tests.frontends.eager_jax.differential import launched, run_both

START = """
        rng = np.random.default_rng(0)
        x, y = (jnp.asarray(rng.uniform(0.1, 1, (9, 9)).astype("float32")) for _ in range(2))
        subnormal = jnp.asarray(np.full(9, 1e-40, "float32"))
"""
VALUES = {
    "a function of many dispatches": "jax.nn.gelu(x * y)",
    "a contraction in a jit": "jax.jit(lambda a, b: a * b + a)(x * y, y * 3)",
    "a sum of a product": "(x * y).T.sum(0) + jnp.mean(x / y)",
    "a constant operand": "jnp.exp(jnp.full(9, 0.7)) * x ** jnp.array([2.0])",
    "a constant factor": "jnp.stack([subnormal * jnp.ones(9), subnormal[::-1], x[0] / 3])",
    "two residuals in one buffer": "jnp.nanvar(x) + jnp.nanvar((x * y).T)",
    "one array as two operands": "jax.jit(lambda a, b, c: a * c - b * c)(x, x, y)",
    "a convolution": "jnp.convolve(x[0] * y[0], y[1] / 3)",
    "a small float": "jax.jit(lambda a: a * a + a)(x.astype('bfloat16')).astype('float32') * y",
    "a tangent that is shared": "(z := x + 1) * x + jnp.sin(z) * y + x * x + z / y",
    "an operand that is used twice": "x * y + jax.nn.gelu(x) + x / y",
    "a rule that gives the value": "jax.nn.softplus(x * y) + jax.nn.log_softmax(x)",
    "a checkpoint": "jax.checkpoint(lambda a: a * a + jnp.sin(a) * a)(x) * x",
}


def program(value):
    return f"""{START}
        def loss(x):
            value = {value}
            return (value * 1.1).sum() + x[0, 0], value
        plain, gradient = loss(x), jax.value_and_grad(loss, has_aux=True)(x)
    """


@pytest.mark.slow
@pytest.mark.parametrize("name", VALUES)
def test_values_and_gradients_have_eager_jaxs_bits(name):
    launched(program(VALUES[name]))


@pytest.mark.parametrize("settings", [{"min_cluster_size": 999}, {"exclude_ops": ("JaxCall",)}])
def test_calls_that_are_not_compiled_together_have_them_too(settings):
    report = run_both(program(VALUES["an operand that is used twice"]), **settings)
    assert not report.launches and not report.error
