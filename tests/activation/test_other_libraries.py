"""Scripts that use threads, processes, picklers, other compilers and debuggers."""

import json

import pytest

KERNEL = """
import numpy as np
def smooth(level):
    u = np.arange(9.0) * level
    for _ in range(20):
        u[1:] = 0.5 * (u[1:] + u[:-1])
    return u
"""


def succeeds(sandbox, script, *libraries):
    for library in libraries:
        pytest.importorskip(library)
    sandbox.write("script.py", KERNEL, script)
    done = sandbox.same_when_compiled("script.py")
    assert done.returncode == 0, done.stderr


def test_threads_and_process_pools(sandbox):
    script = """
        import multiprocessing
        from concurrent.futures import ThreadPoolExecutor
        class Job:
            level = 2.0
        def work(job):
            return smooth(job.level).tolist()
        if __name__ == "__main__":
            with ThreadPoolExecutor(4) as threads:
                print(list(threads.map(work, [Job()] * 8)))
            for method in ("fork", "spawn"):
                with multiprocessing.get_context(method).Pool(1) as pool:
                    print(pool.map_async(work, [Job()]).get(60))
        """
    succeeds(sandbox, script)


def test_a_spawned_worker_that_repeats_enable_leaves_the_outputs_to_its_parent(sandbox):
    sandbox.write(
        "script.py",
        """
        import multiprocessing, os, xla_launch
        xla_launch.enable(explain=True, metrics_file="run.prom")
        if __name__ == "__main__":
            worker = multiprocessing.get_context("spawn").Process(target=int)
            worker.start()
            worker.join()
            print(worker.exitcode, os.path.exists("run.prom"))
        """,
    )
    done = sandbox.python("script.py")
    assert done.stdout == "0 False\n" and done.stderr.count("launches: 0") == 1


@pytest.mark.slow
def test_picklers_and_joblib_get_code_that_runs_without_us(sandbox):
    script = """
        import pickle
        import cloudpickle, dill, joblib
        def scaled(factor):
            def inner(level):
                for _ in range(3):
                    level = level * factor + 1
                return smooth(level)
            return inner
        print(scaled(2.0)(1.0).tolist(), pickle.loads(pickle.dumps(smooth)) is smooth)
        for pickler in (cloudpickle, dill):
            data = pickler.dumps([scaled, scaled(2.0)])
            outer, inner = pickler.loads(data)
            print(b"xla_launch" in data, outer(3.0)(1.0).tolist(), inner(1.0).tolist())
        print(joblib.Parallel(n_jobs=2)(joblib.delayed(scaled(n))(1.0) for n in (1.0, 2.0)))
        """
    succeeds(sandbox, script, "cloudpickle", "dill", "joblib")


@pytest.mark.slow
def test_numba_compiles_helpers_and_shares_its_cache_with_plain_python(sandbox):
    pytest.importorskip("numba")
    sandbox.write(
        "script.py",
        KERNEL,
        """
        import numba
        @numba.extending.register_jitable
        def triangle(n):
            total = 0
            for i in range(n):
                total += i
            return total
        @numba.njit(cache=True)
        def pyramid(n):
            total = 0
            for i in range(n):
                total += triangle(i)
            return total
        def cube(n):
            return triangle(n) * n + 1
        print(smooth(1.0).tolist(), pyramid(9), numba.njit(cube)(9))
        print(len(pyramid.stats.cache_hits))
        """,
    )
    ours = sandbox.command("--compile", "always", "--metrics-file", "run.prom", "script.py")
    plain = sandbox.python("script.py")
    results, hits = ours.stdout.splitlines()
    assert (hits, ours.stderr, plain.stdout) == ("0", "", f"{results}\n1\n")
    assert sandbox.total("xla_launch_launches_total") > 0


def test_torch_compile_is_handed_original_functions(sandbox):
    """With a stand-in that has PyTorch's two entry points: the real one is too large to require."""
    show = "print(fn.__code__.co_code.hex())"
    sandbox.write("site-packages/torch/__init__.py", f"def compile(fn): {show}")
    sandbox.write(
        "site-packages/torch/_dynamo/variables/functions.py",
        f"class UserFunctionVariable:\n    def __init__(self, fn): {show}",
    )
    script = """
        import sys
        sys.path.append("site-packages")
        import torch._dynamo.variables.functions
        def callee(n):
            for i in range(n):
                n += i
        torch.compile(smooth)
        torch._dynamo.variables.functions.UserFunctionVariable(callee)
        """
    sandbox.write("script.py", KERNEL, script)
    assert sandbox.same_as_python("script.py").returncode == 0


@pytest.mark.slow
def test_a_script_keeps_its_own_jax_configuration_and_its_plots(sandbox):
    script = """
        import hashlib
        import jax
        from matplotlib import pyplot
        pyplot.plot(smooth(1.0))
        canvas = pyplot.gcf().canvas
        canvas.draw()
        print(hashlib.sha256(canvas.buffer_rgba()).hexdigest())
        @jax.jit
        def traced(x):
            for _ in range(3):
                x = x * 2 + 1
            return x
        print(repr(traced(smooth(2.0))), jax.config.jax_enable_x64)
        """
    succeeds(sandbox, script, "matplotlib")


def test_pdb_stops_in_every_iteration_with_the_right_values(sandbox):
    sandbox.write("script.py", KERNEL, "print(smooth(1.0)[3])\nbreakpoint()\nprint(smooth(2.0)[3])")
    stdin = "break 5\n" + "continue\np _, u[3]\n" * 3 + "clear 1\ncontinue\n"
    sandbox.same_when_compiled("script.py", stdin=stdin)


def test_coverage_sees_the_same_lines(sandbox):
    pytest.importorskip("coverage")
    sandbox.write("script.py", KERNEL, "if smooth(1.0)[0]:\n    print('never')\n")
    reports = []
    for launcher in ([], ["-m", "xla_launch", "--compile", "always"]):
        sandbox.python("-m", "coverage", "run", "--include=script.py", *launcher, "script.py")
        report = json.loads(sandbox.python("-m", "coverage", "json", "-o", "-").stdout)
        reports.append(report["files"]["script.py"]["executed_lines"])
    assert reports[0] == reports[1] == [1, 2, 3, 4, 5, 6, 7]


@pytest.mark.slow
def test_functions_that_were_never_called_can_be_pickled_marshalled_and_compiled(sandbox):
    sandbox.write(
        "waiting.py",
        """
        def make(factor):
            return lambda n: factor * n + 1
        def triangle(n):
            total = 0
            for i in range(n):
                total += i
            return total
        """,
    )
    script = """
        import inspect, marshal, types
        import cloudpickle, dill, numba, waiting
        cloudpickle.register_pickle_by_value(waiting)
        for data in (cloudpickle.dumps(waiting.triangle), dill.dumps(waiting.triangle.__code__)):
            print(b"xla-launch" in data, b"xla_launch" in data)
        copy = types.FunctionType(marshal.loads(marshal.dumps(waiting.triangle.__code__)), {})
        print(copy(5), inspect.getsource(waiting.triangle), numba.njit(waiting.triangle)(5))
        print(numba.njit(waiting.make(2))(3), smooth(1.0).tolist())
        """
    succeeds(sandbox, script, "cloudpickle", "dill", "numba")
