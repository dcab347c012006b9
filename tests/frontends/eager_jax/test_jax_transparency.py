"""What a script can learn about the objects that it holds, against a process with JAX alone."""

import pytest

START = """
    import warnings, jax, jax.numpy as jnp, numpy as np
    from jax import lax
    def work(v): return jnp.abs(v * 2 - 1) / 3 + v
    def attempt(action):
        try:
            print(action())
        except Exception as error:
            print(type(error).__name__)
    plain = jax.device_put(np.arange(6, dtype="f"))
"""

DONORS = """
    import cloudpickle, functools
    from jax.experimental import pjit
    def bump(p): return p + 1
    with warnings.catch_warnings(action="ignore"):
        donors = [pjit.pjit(bump, donate_argnums=0), jax.jit(bump, donate_argnames="p")]
    donors.append(jax.jit(bump, donate_argnums=0).lower(plain).compile())
    donors.append(cloudpickle.loads(cloudpickle.dumps(jax.jit(bump, donate_argnums=0))))
    jaxpr = jax.make_jaxpr(donors[1])(plain).jaxpr
    donors.append(lambda p: jax.core.eval_jaxpr(jaxpr, (), p)[0])
    donors.append(jax.vmap(donors[1]))
    donors.append(lambda p: jax.device_put(p, donate=True) + 1)
    later = functools.partial(jax.jit, donate_argnums=0)
    mapped = jax.pmap(bump, donate_argnums=0)
    for donor in [*donors, *donors]:
        donor(plain + 0)
"""
DONATE = """
    for donor in [*donors, later(bump), mapped]:
        p, log = jnp.ones((1, 6) if donor is mapped else 6), []
        for _ in range(3):
            log.append(work(p).sum())
            old, p = p, donor(p)
        print([float(x) for x in log], old.is_deleted(), p)
"""


@pytest.mark.slow
def test_a_pending_call_outlives_the_donation_of_its_input(sandbox):
    sandbox.write("script.py", START, DONORS, DONATE)
    assert sandbox.same_when_compiled("script.py").returncode == 0


@pytest.mark.slow
def test_a_compiled_function_may_be_called_from_a_namespace_without_a_name(sandbox):
    script = """
        compiled = jax.jit(work).lower(plain).compile()
        print(eval("f(x)", {"f": compiled, "x": work(plain)}).shape)
    """
    sandbox.write("script.py", START, script)
    assert sandbox.same_when_compiled("script.py").returncode == 0


@pytest.mark.slow
def test_a_function_that_was_jitted_before_enable_may_donate(sandbox):
    enable = "import xla_launch\nxla_launch.enable(compile='always')\n"
    sandbox.write("plain.py", START, DONORS, DONATE)
    sandbox.write("ours.py", START, DONORS, enable, DONATE, "assert xla_launch.stats().launches")
    plain, ours = sandbox.python("plain.py"), sandbox.python("ours.py")
    assert (ours.stderr, ours.stdout, ours.returncode) == (plain.stderr, plain.stdout, 0)


SCRIPTS = {
    "buffers": """
        import hashlib, io, struct, zlib
        file, view = io.BytesIO(), memoryview(work(plain).reshape(2, 3))
        print(file.write(work(plain)), file.getvalue(), bytes(work(plain)), zlib.crc32(work(plain)))
        print(view.format, view.shape, view.readonly, np.frombuffer(work(plain), "f"))
        print(hashlib.sha256(work(plain)).hexdigest(), struct.unpack("6f", work(plain)))
        print(np.asarray(work(plain)).flags.writeable, np.asarray(work(plain).astype("bfloat16")))
        attempt(lambda: memoryview(work(plain).astype("bfloat16")))
        attempt(lambda: memoryview(jax.random.key(0)))
        attempt(lambda: io.BytesIO(bytes(24)).readinto(work(plain)))
        gone = work(plain)
        gone.delete()
        attempt(lambda: memoryview(gone))
        attempt(lambda: np.asarray(gone))
    """,
    "types": """
        import cloudpickle, functools, inspect, io, pickle
        plain_key = jax.jit(jax.random.key)(0)
        values = [plain, work(plain), plain_key, jax.random.key(1), jax.jit(work), jnp.sin]
        values += [jax.jit(work, static_argnums=0), jax.jit(work, donate_argnums=0), jax.nn.relu]
        for value in values:
            kind = type(value)
            print(kind, kind.__name__, kind.__qualname__, kind.__module__, value.__class__)
            print([(kind == type(x), kind != type(x), isinstance(x, kind)) for x in values])
            describe = functools.singledispatch(lambda x: "other")
            describe.register(kind, lambda x: "same")
            print([(describe(x), {kind: 1}.get(type(x))) for x in values])
            print(inspect.isfunction(value))
            attempt(lambda: pickle.loads(pickle.dumps(kind)) == kind)
            attempt(lambda: cloudpickle.loads(cloudpickle.dumps(kind)) == kind)
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.dispatch_table = {type(plain): lambda x: (list, (x.tolist(),))}
        pickler.dump(work(plain))
        print(pickle.loads(file.getvalue()), cloudpickle.loads(cloudpickle.dumps(jnp.sin))(plain))
        jax.grad(lambda v: print(type(v), type(v * 2).__name__) or v)(1.0)
        class Layer:
            activation = jax.nn.relu
        print(Layer().activation(work(plain)), jax.custom_jvp.__call__(jax.nn.relu, plain))
        named = work(plain)
        named.label = "mine"
        print(named.label, vars(named), list(reversed(named)))
    """,
    "identity": """
        calls = [
            jnp.asarray, jnp.array, jnp.copy, jnp.squeeze, jnp.ravel, jnp.real, jnp.transpose,
            jnp.atleast_1d, jnp.positive, jnp.float32, lax.stop_gradient, jax.device_put,
            jax.block_until_ready, jax.jit(lambda v: v), lambda v: +v, lambda v: v.T,
            lambda v: v[...], lambda v: v[:], lambda v: v.real, lambda v: v.reshape(6),
            lambda v: v.reshape(-1), lambda v: jnp.reshape(v, (6,)), lambda v: v.astype("f"),
            lambda v: v.astype("f", copy=True), lambda v: jnp.asarray(a=v),
            lambda v: jnp.array(v, copy=False), lambda v: jnp.broadcast_to(v, (6,)),
            lambda v: jnp.concatenate([v]), lambda v: lax.concatenate([v], 0),
            lambda v: lax.convert_element_type(v, "f"), lambda v: jnp.moveaxis(v, 0, 0),
            lambda v: lax.stop_gradient((v, plain))[0], lambda v: lax.stop_gradient({1: v})[1],
            lambda v: jax.device_put({1: v})[1], lambda v: jnp.broadcast_arrays(v, 1)[0],
            lambda v: jax.grad(lambda w: (w.sum(), w), has_aux=True)(v)[1],
        ]
        for number, call in enumerate(calls):
            pending, fixed = work(plain), work(plain)
            print(number, [call(v) is v for v in (pending, pending, plain)])
            with jax.default_device(jax.devices()[0]):
                print(call(fixed) is fixed)
        print(jax.grad(lambda v: (lax.stop_gradient(v) * jnp.asarray(v).reshape(6)).sum())(plain))
    """,
    "warnings": """
        wide, pair = np.full(6, 1e300), jax.device_put(np.ones(6, "F"))
        calls = [
            lambda: work(plain) + wide,
            lambda: jnp.sin(wide.reshape(2, 3)),
            lambda: jnp.sin(wide.reshape(2, 3)),
            lambda: work(plain)[:5] * 1e300,
            lambda: jnp.sum(pair * 2, dtype="f"),
            lambda: (pair * 2).astype("f"),
            lambda: work(plain).astype("float64"),
            lambda: jnp.asarray(wide, "float64"),
            lambda: jnp.zeros(2, "int64"),
            lambda: jax.vmap(lambda v: v.astype("float64"))(work(plain)),
            lambda: work(plain).astype(int).at[0].set(0.5),
        ]
        for action in ("error", "error", "always", "always"):
            for call in calls:
                with warnings.catch_warnings(record=True, action=action) as caught:
                    attempt(call)
                print([(w.category.__name__, w.filename, w.lineno) for w in caught])
    """,
    "transfer guards": """
        host, before = np.ones(6, "f"), work(plain)
        with jax.transfer_guard("disallow"):
            print(before)
            for action in (lambda: before + host, lambda: before * 2.5, lambda: before * before):
                attempt(action)
        before = work(plain)
        jax.config.update("jax_transfer_guard", "disallow_explicit")
        print(before)
        attempt(lambda: jnp.sin(host))
    """,
    "an array that cannot fit": """
        for side in (1 << 25, 4):
            attempt(lambda: (jnp.ones((side, side)) + 1).shape)
        print(work(plain))
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SCRIPTS)
def test_the_script_sees_what_it_does_with_jax_alone(sandbox, name):
    sandbox.write("script.py", START, SCRIPTS[name])
    assert sandbox.same_when_compiled("script.py").returncode == 0
