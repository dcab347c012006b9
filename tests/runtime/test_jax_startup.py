"""NumPy code leaves JAX's backends, and with them any accelerator, to the script."""

import pytest

WORK = """
    import numpy as np
    u = np.linspace(0, 1, 100)
    for _ in range(50):
        u[1:-1] = 0.5 * (u[2:] + u[:-2])
    print(u[7].hex(), flush=True)
    """
CONFIGURE = """
    import os
    os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=4"
    jax = __import__("jax")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    print(jax.device_count())
    os.environ["XLA_FLAGS"] = "--too_late_to_matter"
    print(jax.jit(lambda x: x + 1)(1))
    """
FORK = """
    import os, signal
    if os.fork() == 0:
        signal.alarm(30)
        x = jax.numpy.ones((300, 300))
        print(jax.jit(lambda x: (x @ x + x.sum()).max())(x), flush=True)
        os._exit(0)
    print(os.wait()[1])
    """
# A handler for SIGCHLD rules out the compile server.
NO_SERVER = "import signal\nsignal.signal(signal.SIGCHLD, lambda *_: None)\n"
# JAX calls this as its backends start, which is when a card's plugin reads the variable.
PLUGIN = """
    import os
    def initialize():
        with open("plugin.log", "a") as log:
            print(os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE"), file=log)
    """


@pytest.mark.slow
@pytest.mark.parametrize("start", ["import jax\n", "", NO_SERVER])
def test_flags_count_until_the_script_starts_jax(sandbox, start):
    path = sandbox.write("job.py", start, WORK, CONFIGURE)
    assert sandbox.same_when_compiled(path, JAX_PLATFORMS="cpu").stdout.split()[1:] == ["4", "2"]


@pytest.mark.slow
def test_the_script_can_still_choose_its_number_of_devices(sandbox):
    end = "jax.config.update('jax_num_cpu_devices', 3)\nprint(jax.device_count('cpu'))"
    assert sandbox.same_when_compiled(sandbox.write("job.py", "import jax\n", WORK, end))


@pytest.mark.slow
def test_a_forked_worker_can_start_jax(sandbox):
    done = sandbox.same_when_compiled(sandbox.write("job.py", "import jax\n", WORK, FORK))
    assert done.stdout.split()[-1] == "0"


@pytest.mark.slow
def test_without_a_server_compiling_waits_for_the_script_to_start_jax(sandbox):
    path = sandbox.write("job.py", NO_SERVER, "import jax\n", WORK, FORK, "jax.devices()\n", WORK)
    assert sandbox.same_when_compiled(path).stdout.split()[2] == "0"


def test_a_flag_that_xla_rejects_does_not_end_a_numpy_script(sandbox):
    path = sandbox.write("job.py", WORK)
    sandbox.same_as_python(path, flags=("--compile", "always"), XLA_FLAGS="--nonesuch")


@pytest.fixture
def plugin_log(sandbox, monkeypatch):
    """Installs a stand-in for an accelerator's plugin, which logs each time that it is started."""
    sandbox.write("site/jax_plugins/card.py", PLUGIN)
    monkeypatch.setenv("PYTHONPATH", str(sandbox.folder / "site"), prepend=":")
    monkeypatch.delenv("XLA_PYTHON_CLIENT_PREALLOCATE", raising=False)
    return sandbox.write("plugin.log")


@pytest.mark.slow
@pytest.mark.parametrize("start", ["", NO_SERVER])
def test_no_accelerator_is_started_unless_one_is_named(sandbox, plugin_log, start):
    sandbox.same_when_compiled(sandbox.write("job.py", start, WORK), JAX_PLATFORMS="cuda")
    assert plugin_log.read_text() == ""


@pytest.mark.slow
def test_a_named_device_is_started_without_preallocation(sandbox, plugin_log):
    end = "import os\nprint(os.environ.get('XLA_PYTHON_CLIENT_PREALLOCATE'))"
    path = sandbox.write("job.py", WORK, end)
    sandbox.same_when_compiled(path, JAX_NUM_CPU_DEVICES="2", XLA_LAUNCH_DEVICE="cpu:1")
    assert set(plugin_log.read_text().split()) == {"false"}


@pytest.mark.slow
def test_the_scripts_own_backends_start_as_it_has_configured_them(sandbox, plugin_log):
    source = "import jax.numpy as jnp\nx = jnp.ones(3)\nprint((x + 1) * x - x * 4 + 2)"
    sandbox.same_when_compiled(sandbox.write("job.py", source))
    assert plugin_log.read_text().split() == ["None", "None"]


def test_a_running_sum_that_is_hoisted_out_of_a_loop_does_not_abort_the_compiler(sandbox):
    script = """
        import numpy as np
        a = np.arange(160_000.0).reshape(400, 400)
        for _ in range(3):
            c = np.cumsum(a, 1) * 2 + a
        print(c[-1, -1])
    """
    sandbox.same_when_compiled(sandbox.write("job.py", NO_SERVER, script))
