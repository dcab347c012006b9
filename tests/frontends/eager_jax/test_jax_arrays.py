"""Lazy arrays are eager JAX's in all that a script can see."""

import pytest

from tests.frontends.eager_jax.differential import launched, run_both
from xla_launch.metrics.events import Reason

START = """
        x = jnp.arange(6.0)
        def work(v=x): return jnp.abs(v * 2 - 1) / 3 + v
"""
PROGRAMS = {
    "printing and conversions": """
        y = work()
        print(y, repr(y), f"{work()[1]:.3f}", len(y), list(work()), work().tolist(), 1 in y)
        print(int(work()[2]), bool(work()[0]), "abc"[work().astype(int)[1]], np.sum(work()))
        print(isinstance(y, jax.Array), isinstance(y, jnp.ndarray), y.sharding, y.nbytes)
        print(jax.tree.structure({"y": y}), jax.typeof(work()), repr(jnp.full(2, 1.5) * 2 + 1 - 4))
    """,
    "copies and pickles": """
        import copy, pickle
        key = jax.random.fold_in(jax.random.key(0), 1)
        copies = copy.deepcopy([work(), key]), pickle.loads(pickle.dumps([work(), key]))
        print(b"xla_launch" in pickle.dumps([work(), jnp.sum]), jax.device_get(work()))
    """,
    "functions however they were imported": """
        from jax.numpy import sqrt, add
        from jax.nn import relu
        y = relu(add(sqrt(work()), -1))
        print(isinstance(add, jnp.ufunc), add.reduce(jnp.floor(y)), jnp.abs is jnp.absolute)
        print(sqrt.__name__, lax.reduce_window(work(), -jnp.inf, lax.max, (2,), (2,), "VALID"))
    """,
    "no cancelling and no fused multiply-add": """
        big, v = jnp.full(6, 1e25), x / 7 + 1
        y = [(v + 1e8) - 1e8, v * big * big / big / big, jnp.log(jnp.exp(v * 90)), v * v - v]
        y += [v.astype(jnp.bfloat16).astype(jnp.float32) - v, v / jnp.full(6, 3), v * 0.1 * 0.7]
    """,
    "the signs of zeros, and NaNs": """
        v = jnp.asarray(np.array([0.0, -0.0, np.nan, -np.nan, np.inf, -1.0], "f"))
        y = [v + 0, v * 0, 0 - v, -v * 1, -(v - v), v + jnp.zeros(6), jnp.sqrt(v) * -1, v[::-1] / 1]
        y += [jnp.maximum(v, 0), (v * 1j).real, (-v).astype(jnp.bfloat16), jnp.full(2, -0.0)]
        for u in (v, v.astype("float16"), v.astype("bfloat16"), lax.complex(v, v)):
            y += [-(u * 2), 1 - (-u), (-u) * (-u), abs(u) * abs(u), -u[0]]
        y += [jnp.signbit(-(v * 2)), jnp.negative(2.0) * v, -v.astype(jnp.float8_e4m3fn)]
    """,
    "subnormal numbers that only move": """
        y = jnp.asarray(np.full(6, 1e-40, np.float32))[::-1].reshape(2, 3).T.ravel()[1:]
    """,
    "a NumPy array is read at the call": """
        table, results = np.ones(6, np.float32), []
        for k in range(3):
            table[:] = k
            results.append(table * work() + table[0])
    """,
    "a NumPy array in a jitted closure is read at the call": """
        table, results = np.ones(6, np.float32), []
        for k in range(3):
            table[:] = k
            results.append(jax.jit(lambda v: v + table)(work()))
    """,
    "a dropped jitted function is freed": """
        import gc, weakref
        def once():
            big = np.ones(3)
            return jax.jit(lambda v: v * float(big[0]))(work()), weakref.ref(big)
        y, reference = once()
        gc.collect()
        print(reference() is None, y)
    """,
    "what JAX hands back unchanged": """
        y = work(), jnp.reshape(np.ones(6, "f"), (2, 3)), lax.stop_gradient(3.0)
        z = jnp.array(1e-50, bool)
        w = jax.make_array_from_single_device_arrays((6,), x.sharding, [work()])
    """,
    "scalars keep their width": """
        y = work(), jnp.asarray(16777217.0, int), jnp.full(2, 1 + 2**-11 + 2**-40, jnp.float16)
        z = x.astype("int8") * 100, x ** jnp.asarray(3), (2 + 1j) * work()
    """,
    "indices past the ends": """
        y = [(work()[i], work().at[i].set(1.0), work()[i:i + 3]) for i in (-7, -6, 2, 4, 6)]
    """,
    "transformations that close over lazy arrays": """
        a, b, c, d = work(), work() + 1, work() + 2, work() + 3
        y = jax.vmap(lambda v: v * a)(work()), jax.jit(lambda: b)(), jax.eval_shape(work, d)
        z = lax.scan(lambda s, v: (s + v * c[0], s), work()[0], work())
        w = jax.jacfwd(work)(work()), jax.scipy.special.erf(work()), lax.add_p.bind(work(), d)
    """,
    "settings apply from the call": """
        before = work()
        with jax.enable_x64(True):
            wide = work(jnp.arange(6.0)) * 0.1
        with jax.threefry_partitionable(False):
            noise = work(jax.random.uniform(jax.random.key(1), (6,)))
        with jax.default_device(jax.devices()[0]):
            placed = work(before)
        fixed = work(jax.device_put(work(), jax.devices()[0]))
        with jax.enable_x64(True):
            wider = work(wide) * 0.1
        print(wider)
    """,
    "a setting that a library adds later": """
        y = work()
        jax.make_user_context(0)
        print(work(y))
    """,
    "donation and deletion": """
        step = jax.jit(lambda v: v + 1, donate_argnums=0)
        a, b, c = jnp.asarray(np.arange(6.0)) + 0, work(), jax.device_put(np.ones(6, "f"))
        first, second = work(a), step(a)
        third, fourth = work(b), step.lower(x).compile()(b)
        fifth = work(c)
        c.delete()
        for gone in (a, b, c):
            try:
                gone + 1
            except (RuntimeError, ValueError) as error:
                print("deleted" in str(error))
    """,
    "threads": """
        from concurrent.futures import ThreadPoolExecutor
        shared = work()
        def task(k):
            v = shared
            for _ in range(40):
                v = work(v) * 0.5 + k
            return v
        with ThreadPoolExecutor(3) as pool:
            results = list(pool.map(task, [1.0, 2.0, 3.0]))
    """,
    "a jitted function is traced as often": """
        traces = []
        @jax.jit
        def scale(tree, by):
            traces.append(1)
            return {"v": tree["v"] * by}
        y = [scale({"v": work()}, k) for k in range(3)], scale({"v": x}, 7)
        class Model:
            @jax.jit
            def method(self): return 1
        print(len(traces), scale.__name__, callable(Model().method))
        print(scale.lower({"v": x}, 1).in_tree)
    """,
    "effects keep their order": """
        shout = jax.jit(lambda v: jax.debug.print("{}", v[1], ordered=True) or v)
        print("before")
        shout(work()).block_until_ready()
        jax.effects_barrier()
        print("after")
    """,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", PROGRAMS)
def test_the_program_is_the_same(name):
    launched(START + PROGRAMS[name])
    run_both(START + PROGRAMS[name], min_cluster_size=10_000)


def test_a_call_that_runs_out_of_memory_spoils_nothing_else():
    source = """
        y = work()
        try:
            (jnp.ones((1 << 25, 1 << 25)) + 1).block_until_ready()
        except jax.errors.JaxRuntimeError:
            print("too large")
        print(y, work())
    """
    assert run_both(START + source, min_cluster_size=10_000).error is None


@pytest.mark.parametrize(
    "mistake",
    [
        "work() + x[:4]",
        "work() & x",
        "work() + [1]",
        "work() + None",
        "work()[1, 2]",
        "work().reshape(4)",
        "work().nothing",
        "work() * 2**40",
        "bool(work())",
        "jnp.sum(work(), axis=3)",
        "jax.random.normal(work())",
        "work().__setitem__(0, 1)",
    ],
)
def test_a_mistake_raises_jaxs_error_at_once(mistake):
    source = f"""
        try:
            {mistake}
        except Exception as error:
            print(type(error), error.__traceback__.tb_lineno, "xla_launch/frontends" in str(error))
            print("Array" in str(error) or error)
        y = work()
    """
    launched(START + source)


@pytest.mark.parametrize("switch", ["debug_nans", "disable_jit"])
def test_debugging_switches_turn_recording_off(switch):
    report = run_both(START + f"        with jax.{switch}(True): y = work(); z = jnp.log(-y)")
    assert (report.launches, bool(report.error)) == (0, switch == "debug_nans")


def test_a_shape_that_depends_on_the_data_ends_a_cluster_and_says_so():
    report = launched(START + "        y = work()\n        y = work(y[y > 2])")
    [refusal] = report.refusals
    assert (refusal.reason, refusal.line, report.launches) == (Reason.DATA_DEPENDENT_SHAPE, 7, 2)


@pytest.mark.parametrize("read", ["np.asarray", "memoryview"])
def test_ctrl_c_during_a_read_of_the_buffer_arrives_once(read, monkeypatch):
    def interrupted(launcher, pending):
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("xla_launch.frontends.jax.flush.launcher.SequenceLauncher.run", interrupted)
    source = f"""
        y = work()
        try:
            {read}(y)
            assert not hasattr(y, "_node")
        except KeyboardInterrupt:
            pass
        print(y.__array__(), np.asarray(y))
    """
    launched(START + source)
