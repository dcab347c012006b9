"""Python code inside a launch: its exceptions, signals, threads, and the end of the process."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.native.conftest import compiled, function_of
from xla_launch.native import _calls
from xla_launch.ops import OPS

# `np.sort` is a host call, and `np.tanh` a native call.
MIXING = """
    import sys
    import numpy as np

    def mix(a, steps):
        for _ in range(steps):
            a[:] = np.sort(np.tanh(a * 3.1) - a)
    """


@pytest.fixture
def calling(monkeypatch, request):
    """Compiles a host call of a function. The name of the test keeps its key apart."""

    def make(function, x):
        name = request.node.name
        monkeypatch.setitem(OPS, name, op := type(OPS["Negative"])())
        op.infer, op.run = (lambda node, x: x), (lambda node, host, x: function(x))
        return compiled(function_of(lambda g, x: [g.op("HostCall", x, op=name)], x), (x,))

    return make


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyboardInterrupt, SystemExit])
def test_an_exception_leaves_the_launch_as_it_is(calling, kind):
    def checked(x):
        if x[0] < 0:
            raise error
        return x + 1

    executable, error = calling(checked, x := np.ones(3)), kind("negative")
    with pytest.raises(kind) as caught:
        executable((-x,))
    assert caught.value is error and error.__context__ is None and not _calls.failures
    # No frame may keep a view of the launch's buffers.
    frames = [entry.frame for entry in caught.traceback if entry.path.name == "host_call.py"]
    assert frames and not any(frame.f_locals for frame in frames)
    assert executable((x,))[0].tolist() == [2, 2, 2]


def test_a_kernel_may_not_write_to_its_operand(calling):
    with pytest.raises(ValueError, match="read-only"):
        calling(lambda x: np.negative(x, out=x), x := np.ones(3))((x,))


def test_a_result_of_another_type_is_an_error(calling):
    with pytest.raises(TypeError, match=r"gave float64\[1\] on the host"):
        calling(lambda x: x[:1], x := np.ones(3))((x,))


def test_a_kernel_does_not_see_the_scripts_error_state(calling):
    with np.errstate(all="raise"):
        assert calling(lambda x: 1 / x, x := np.zeros(1))((x,))[0] == np.inf


def test_threads_launch_at_once_and_each_gets_its_own_exception(calling):
    def checked(x):
        if x[0] % 3 == 0:
            raise ValueError(x[0])
        return np.sort(-x)

    def launch(n):
        x = np.arange(n, n + 999.0)
        try:
            return np.array_equal(executable((x,))[0], -x[::-1])
        except ValueError as error:
            return error.args == (n,)

    executable = calling(checked, np.ones(999))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(launch, range(600)))
    assert not _calls.failures


@pytest.mark.slow
def test_stored_calls_run_without_jax_and_survive_signals_and_exit(sandbox):
    """One compilation serves four processes, which is also the test of loading its calls."""
    source = """
        import signal, threading
        a = np.linspace(-1, 1, 50)
        mix(a, 40)
        print(a.tobytes().hex(), "jax" in sys.modules)
        if sys.argv[1:]:
            from xla_launch.ops.calls.host_call import HostKernel
            call, before, reached = HostKernel.__call__, a.copy(), threading.Event()

        if sys.argv[1:] == ["signal"]:
            def interrupted(*arguments):
                signal.raise_signal(signal.SIGINT)
                call(*arguments)

            HostKernel.__call__ = interrupted
            try:
                mix(a, 40)
            except KeyboardInterrupt as error:
                print(np.array_equal(a, before), error.__context__)
            # A kernel that fails is our fault, and so Python does the work.
            HostKernel.__call__ = divmod
            mix(a, 40)
            HostKernel.__call__ = call
            mix(before, 40)
            print(np.array_equal(a, before))

        if sys.argv[1:] == ["daemon"]:
            from xla_launch.runtime.process import background
            background._LAUNCH_GRACE_SECONDS = 0

            def endless(*arguments):
                reached.set()
                while True:
                    call(*arguments)

            HostKernel.__call__ = endless
            threading.Thread(target=mix, args=(a, 40), daemon=True).start()
            reached.wait()
        """
    path = sandbox.write("job.py", MIXING, source)
    first = sandbox.same_when_compiled(path).stdout
    assert first.endswith(" False\n")
    for mode, rest in [("again", ""), ("signal", "True None\nTrue\n"), ("daemon", "")]:
        done = sandbox.command("--compile", "always", "--metrics-file", "run.prom", path, mode)
        assert (done.stdout, done.stderr, done.returncode) == (first + rest, "", 0)
        assert mode != "again" or sandbox.total("xla_launch_compilations_total") == 0
        assert sandbox.total("xla_launch_launches_total") > 0
