"""Eager JAX in a process of its own."""

import pytest

WORK = "def work(v): return jnp.abs(v * 2 - 1) / 3 + v\n"


@pytest.mark.slow
def test_a_script_mixes_numpy_and_jax_and_keeps_its_warnings_and_traceback(sandbox):
    sandbox.write(
        "script.py",
        "import jax.numpy as jnp, numpy as np, traceback\n",
        WORK,
        """
        u = np.zeros(4)
        for step in range(9):
            u = 0.5 * u + np.sqrt(u + step)
        print(work(jnp.asarray(u)), work(jnp.ones(2, jnp.float64)))
        try:
            work(jnp.ones(3)) + jnp.ones(2)
        except TypeError as error:
            files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
            print(error, [file for file in files if "frontends" in file])
        """,
    )
    sandbox.same_when_compiled("script.py")
    report = sandbox.command("run", "--compile", "always", "--explain", "script.py").stderr
    assert "script.py:4-5 loop" in report and "script.py:6 JAX calls" in report
    assert "script.py:2" not in report
    assert "compilations: 0" in report


def test_enable_reaches_names_that_were_imported_before_it_and_disable_ends_it(sandbox):
    sandbox.write(
        "script.py",
        "import jax.numpy as jnp, xla_launch\nfrom jax.numpy import ones, sqrt\n",
        WORK,
        """
        xla_launch.enable(compile="always")
        print(str(sqrt(sqrt(sqrt(ones(2))))), xla_launch.stats().launches)
        with xla_launch.outside_compilation():
            print(work(ones(2)), xla_launch.stats().launches)
        pending = work(ones(2))
        xla_launch.disable()
        print(str(work(pending)), xla_launch.stats().launches)
        """,
    )
    done = sandbox.python("script.py")
    lines = ["[1. 1.] 1", "[1.3333334 1.3333334] 1", "[1.888889 1.888889] 2"]
    assert (done.stdout.splitlines(), done.stderr) == (lines, "")


def test_a_jax_that_fails_the_self_test_runs_as_written_with_one_warning(sandbox):
    sandbox.write(
        "script.py",
        "import jax, jax.numpy as jnp, xla_launch\n",
        WORK,
        """
        jax._src.core.Trace.process_something_new = None
        xla_launch.enable(compile="always")
        xla_launch.clear_caches()
        print(work(jnp.ones(2)), xla_launch.stats().launches)
        """,
    )
    done = sandbox.python("script.py")
    assert (done.stdout, done.stderr.count("\n")) == ("[1.3333334 1.3333334] 0\n", 1)
    assert "fails our self-test" in done.stderr


@pytest.mark.slow
def test_arrays_on_other_devices_stay_there(sandbox):
    sandbox.write(
        "script.py",
        "import jax, jax.numpy as jnp\n",
        WORK,
        """
        early, other = work(jnp.ones(2)), jax.devices()[1]
        with jax.default_device(other):
            late = work(jnp.ones(2))
        mesh = jax.sharding.Mesh(jax.devices(), "i")
        spread = jax.device_put(work(early), jax.NamedSharding(mesh, jax.P("i")))
        for v in (early, late, work(late), work(jax.device_put(early, other)), work(spread)):
            print(v, v.sharding, v.committed)
        print(jax.grad(lambda v: work(v).sum())(spread), jax.pmap(work)(work(early)))
        """,
    )
    sandbox.same_when_compiled("script.py", JAX_NUM_CPU_DEVICES="2", JAX_PLATFORMS="cpu")


@pytest.mark.slow
def test_the_result_of_an_executable_from_the_disk_cache_can_be_differentiated(sandbox):
    sandbox.write(
        "script.py",
        "import jax, jax.numpy as jnp\n",
        WORK,
        "print(jax.vjp(jnp.sum, work(jnp.ones(2)))[1](1.0))\n",
    )
    for _ in ("cold", "warm"):
        sandbox.same_when_compiled("script.py")
