"""`jax.grad` over a recording, against JAX's own."""

import pytest

from tests.frontends.eager_jax.differential import launched, run_both

START = """
        x, calls = jnp.linspace(0.0, 1.0, 5), []
        def base(w): return jnp.sum(jnp.tanh(w * x + 1) ** 2 * w)
"""
LOSSES = {
    "a branch on a value": "base(w) if base(w) > 1 else -base(w)",
    "a stopped infinity": "base(w) + jnp.sum(w * lax.stop_gradient(jnp.sqrt(w - 0.5)))",
    "a shape that is all that is used": "base(w) + jnp.sum(jnp.full_like(jnp.sqrt(w - 0.5), w[0]))",
    "a mask": "base(w) + w[w > 0.9].sum()",
    "an update": "base(w.at[1:3].multiply(w[0]).T) + sum(w)",
    "a custom vjp": "base(clipped(w * 2))",
    "a custom jvp": "base(doubled(w * 2)) + jax.nn.relu(w - 1).sum()",
    "a jit": "jax.jit(base)(w) + jax.jit(lambda: base(w))()",
    "a scan": "base(lax.scan(lambda s, v: (s * v + w[0], s), w[1], w)[1])",
    "a cond": "lax.cond(w[0] > 0, base, jnp.sum, w * 2) + base(w)",
    "a vmap": "base(jax.vmap(lambda v: v * w[2])(w))",
    "a checkpoint": "base(w) + jax.checkpoint(base)(w)",
    "a gradient": "base(jax.grad(base)(w))",
    "an unwrapped library": "base(w) + jax.scipy.special.logsumexp(w)",
    "a list of values": "base(jnp.array([w[0], 2.0, w[1] * w[2], w[3], 0.0]))",
    "complex numbers": "base(jnp.abs(jnp.fft.fft(w) * 1j + 0.5))",
    "an integer result": "base(w) * w[jnp.argmax(w)] + jnp.sort(w)[1]",
    "a pooling": "base(w) + lax.reduce_window(w, -jnp.inf, lax.max, (2,), (1,), 'VALID').sum()",
    "a committed batch": "base(w * jax.device_put(x, jax.devices()[0])) + base(w)",
    "custom rules in a jit": "base(jax.jit(clipped)(w * 2)) + base(jax.jit(doubled)(w))",
    "an ODE": "base(w) + odeint(lambda y, t: -w[0] * y, 1.0, x)[1]",
    "a constant": "base(x)",
}
RULES = """
        from jax.experimental.ode import odeint
        clipped = jax.custom_vjp(lambda v: v)
        clipped.defvjp(lambda v: (2 * v, v), lambda v, g: (calls.append(2) or jnp.sin(v),))
        doubled = jax.custom_jvp(lambda v: v)
        doubled.defjvp(lambda v, t: (v[0] + 1, 2 * t[0]))
"""


@pytest.mark.slow
@pytest.mark.parametrize("name", LOSSES)
def test_the_gradient_is_jaxs(name):
    source = f"""
        def loss(w):
            calls.append(1)
            return {LOSSES[name]}
        result = jax.value_and_grad(loss)(x + 0.5)
        print(calls)
    """
    launched(START + RULES + source)


REFS = {
    "indexing": "ref[0] += w[1]; ref[1:3] = ref[2:4] * w[0]",
    "a constant at first": "ref = jax.new_ref(x); ref[2] = w[1] ** 2",
    "freezing": "ref[0] *= w[1]; ref = jax.freeze(ref)",
    "a counter": "count = jax.new_ref(1); count[...] += 1; ref[count[...]] *= w[0]",
    "a jit": "jax.jit(lambda r, v: r.__setitem__(0, r[1] * v))(ref, w[2])",
    "a closure": "lax.fori_loop(0, 3, lambda i, _: jax.ref.addupdate(ref, i, ref[4] * w[i]), None)",
    "a vmap": "jax.vmap(lambda r, v: r.__setitem__(..., r[...] * v))(ref, w)",
    "a gradient": "ref[...] *= jax.grad(lambda v: base(jax.new_ref(v)[...]))(w)",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", REFS)
def test_the_first_ref_may_be_made_under_a_gradient(name, monkeypatch):
    # The run without us would note that refs are in use.
    monkeypatch.setattr("xla_launch.frontends.jax.autodiff.gradients.REFS", NeverInUse())
    source = f"""
        def mutate(w):
            ref = jax.new_ref(w)
            {REFS[name]}
            return ref[...]
        result = jax.value_and_grad(lambda w: base(w) * base(mutate(w * 2)))(x + 0.5)
    """
    launched(START + source)


class NeverInUse:
    in_use = property(lambda self: False, lambda self, value: None)


@pytest.mark.slow
def test_arguments_and_auxiliary_results():
    source = """
        def loss(tree, scale, unused, *, shift):
            value = base(tree["w"] * scale) + shift
            return value, {"twice": 2 * value, "label": "text"}
        tree = {"w": x, "idle": np.ones(2)}
        a = jax.value_and_grad(loss, (1, 0), has_aux=True)(tree, 2.0, None, shift=1)
        b = jax.grad(loss, argnums=1, has_aux=True)(tree, 2.0, None, shift=1)
        c = jax.jit(jax.grad(base))(x), jax.vmap(jax.grad(jnp.sin))(x), jax.hessian(base)(x)
        print(jax.tree.structure((a, b)), jax.grad(base).__name__)
    """
    launched(START + source)


@pytest.mark.parametrize(
    "mistake",
    [
        "jax.grad(lambda w: w * 2)(x)",
        "jax.grad(base)(jnp.arange(5))",
        "jax.grad(base, has_aux=True)(x)",
        "jax.grad(base, 1)(x)",
        "jax.grad(lambda w: float(base(w)))(x)",
        "jax.grad(lambda w: np.asarray(w).sum())(x)",
        "jax.grad(lambda w: calls.append(w) or base(w))(x), calls.pop() + 1",
        "jax.grad(lambda w: lax.while_loop(lambda v: v < 9, lambda v: v * 2, base(w + 1)))(x)",
    ],
)
def test_a_mistake_raises_jaxs_error(mistake):
    source = f"""
        try:
            {mistake}
        except Exception as error:
            print(type(error))
        else:
            raise SystemError
    """
    assert run_both(START + source).error is None


OPTAX = """
        import optax
        params, optimizer = {"w": x + 0.5, "b": jnp.zeros(())}, optax.adamw(0.01)
        state = optimizer.init(params)
        for step in range({steps}):
            loss, grads = jax.value_and_grad(lambda p: base(p["w"] + p["b"]))(params)
            updates, state = optimizer.update(grads, state, params)
            params = optax.apply_updates(params, updates)
            calls.append(float(loss))
"""


@pytest.mark.slow
def test_an_optax_step_is_one_launch():
    assert launched(START + OPTAX.replace("{steps}", "6")).launches == 6


@pytest.mark.slow
def test_flax_nnx_trains():
    # Flax imports private names, and so at times lags behind the newest JAX.
    pytest.importorskip("flax.nnx", exc_type=ImportError)
    source = """
        def train():
            import optax
            from flax import nnx
            rngs = nnx.Rngs(0)
            model = nnx.Sequential(
                nnx.Linear(1, 4, rngs=rngs), nnx.BatchNorm(4, rngs=rngs), nnx.relu,
                nnx.Dropout(0.2, rngs=rngs), nnx.Linear(4, 1, rngs=rngs),
            )
            optimizer = nnx.Optimizer(model, optax.sgd(0.05, 0.9), wrt=nnx.Param)
            for _ in range(4):
                loss, grads = nnx.value_and_grad(lambda m: jnp.mean(m(x[:, None]) ** 2))(model)
                optimizer.update(model, grads)
                calls.append(float(loss))
            return model(x[:, None])
        result = train()
    """
    assert launched(START + source).launches >= 4
