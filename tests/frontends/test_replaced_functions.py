"""A library function that the script has replaced is the script's, and ours stays genuine."""

import importlib
import sys
from unittest import mock

import pytest

from tests.frontends.differential import run_both
from xla_launch.genuine import namespaces
from xla_launch.genuine.lookups import replaced_dependency
from xla_launch.metrics.events import Reason

SCRIPT = """
    import functools, math, operator, numpy as np
    from unittest import mock
    genuine = np.ptp
    @functools.wraps(genuine)
    def wider(a):
        return genuine(a) + 1
    def run(x=np.array([1.0, 3.0, 5.0])):
        total = 0.0
        for i in range(8):
            total += np.ptp(x * 2 + i) + math.cbrt(x[0] * 8)
        return round(total, 6)
"""
COUNTED = """
    import builtins, contextlib, copy, math, operator, numpy as np
    calls = []
    def counted(name, function):
        def call(*args, **keywords):
            calls.append(name)
            return function(*args, **keywords)
        return call
    @contextlib.contextmanager
    def counting():
        modules = np, np.fft, np.linalg, math, operator, copy, builtins
        saved = [(vars(module), dict(vars(module))) for module in modules]
        replacements = [
            (names, {k: counted(k, x) for k, x in old.items() if is_function(k, x)})
            for names, old in saved
        ]
        for names, new in replacements:
            names.update(new)
        calls.clear()
        yield
        for names, old in saved:
            names.update(old)
    def is_function(name, value):
        # `split` keeps this function in Python, so that only `relax` is launched.
        reads_its_caller = name in "dir eval exec globals locals vars".split()
        is_public = name[0] != "_" and not reads_its_caller
        return is_public and callable(value) and not isinstance(value, type)
    def relax(u, steps=range(20)):
        for step in steps:
            u[1:] = 0.5 * (u[1:] + u[:-1]) + 1
        return u[2] + u[3]
    u = np.arange(8.0)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "rest",
    [
        "np.ptp = wider\nprint(run())\nnp.ptp = genuine\nprint(run())",
        "print(run())\nwith mock.patch('numpy.ptp', wider): print(run())\nprint(run())",
        "math.cbrt = lambda x: x * x\nprint(run())",
        "np.ptp, math.cbrt = np.max, math.sqrt\nprint(run())",
        "with mock.patch('numpy.ptp', return_value=1) as m: print(run(), m.call_count)\nrun()",
    ],
    ids=["before", "after", "math", "swapped", "mock"],
)
def test_the_replacement_runs_whenever_it_was_made(sandbox, rest):
    sandbox.write("script.py", SCRIPT, rest)
    sandbox.same_when_compiled("script.py")


def test_it_may_be_made_before_we_are_imported(sandbox):
    rest = """
        np.ptp, math.cbrt = wider, lambda x: x * x
        operator.mul = lambda a, b: 0
        import builtins, sys
        genuine_max, builtins.max = max, lambda *args, **keywords: genuine_max(*args, **keywords)
        from xla_launch import testing
        expected = run()
        testing.isolated
        builtins.max, operator.mul = genuine_max, operator.__mul__
        with testing.assert_no_fallbacks():
            assert run() == expected
    """
    sandbox.write("script.py", SCRIPT, rest)
    done = sandbox.python("script.py")
    assert done.returncode == 0, done.stderr


def test_launches_call_no_replacement(sandbox):
    rest = """
        relax(u)
        with counting():
            results, seen = [relax(u), relax(u)], calls.copy()
        print(results, seen)
    """
    sandbox.write("script.py", COUNTED, rest)
    sandbox.same_when_compiled("script.py")
    assert sandbox.total("xla_launch_launches_total") == 3


@pytest.mark.parametrize("mode", ["auto", "always"])
def test_nothing_is_traced_while_that_would_call_a_replacement(sandbox, mode):
    rest = """
        with counting():
            result, seen = relax(u, range(50_000)), calls.copy()
        print(result, seen, relax(u))
    """
    sandbox.write("script.py", COUNTED, rest)
    sandbox.same_as_python("script.py", flags=("--compile", mode, "--metrics-file", "run.prom"))
    assert mode == "auto" or sandbox.total("xla_launch_launches_total") == 1


def test_a_function_that_calls_a_replacement_runs_as_written():
    source = """
        from unittest import mock
        def run(x, y):
            return np.sum(x * 2 + 1) * y - 1
        x, y = np.arange(4.0), np.ones(2)
        first = run(x, y)
        with mock.patch("numpy.add", np.multiply):
            second = run(x, y)
        third = run(x, y)
    """
    report = run_both(source)
    assert report.launches >= 2 and Reason.UNSUPPORTED_CALL in report.reasons()
    assert report.variables["first"][0] != report.variables["second"][0]


@pytest.mark.parametrize("name", [*namespaces.NUMPY_MODULES, *namespaces.STANDARD_MODULES])
def test_every_function_is_recovered(name, monkeypatch):
    module = importlib.import_module(name)
    is_numpy = name in namespaces.NUMPY_MODULES
    functions = {
        key: value
        for key, value in vars(module).items()
        if callable(value) and (is_numpy or not isinstance(value, type))
        if key in getattr(module, "__all__", [key]) and key[0] != "_"
        if key not in ("show_config", "test")
    }
    with monkeypatch.context() as patch:
        patch.setattr(namespaces, "_recovered", {})
        vars(module).update(dict.fromkeys(functions))
        try:
            found = namespaces.genuine_namespace(name, module)
        finally:
            vars(module).update(functions)
    identify = repr if name == "time" else id
    assert [key for key, x in functions.items() if identify(found[key]) != identify(x)] == []


def test_a_tool_that_freezes_the_clocks_in_every_module_finds_none_in_ours(sandbox):
    script = """
        import sys, time, numpy as np
        clocks, reads = (time.perf_counter, time.monotonic, time.thread_time), []
        def run(x):
            for _ in range(20):
                x = x * 0.5 + 1.0
            return x
        run(np.ones(3))
        for name, module in list(sys.modules.items()):
            for key, value in list(vars(module).items()) if name.startswith("xla_launch") else ():
                if any(value is clock for clock in clocks):
                    setattr(module, key, lambda: reads.append(0) or 0.0)
        print(run(np.ones(4)), reads)
    """
    sandbox.write("script.py", script)
    assert sandbox.same_when_compiled("script.py").returncode == 0


@pytest.mark.slow
def test_modules_that_the_script_drops_are_not_run_again(sandbox):
    script = """
        import sys, numpy as np
        from unittest import mock
        def run(x):
            for _ in range(20):
                x = x * 0.5 + 1.0
            return x
        with mock.patch.dict(sys.modules):
            print(run(np.ones(3)))
        print(run(np.ones(4)), __import__("jax").numpy.ones(2))
    """
    sandbox.write("script.py", script)
    assert sandbox.same_when_compiled("script.py").returncode == 0


@pytest.mark.parametrize(
    ("name", "matters"),
    [
        ("numpy.zeros", True),
        ("builtins.sorted", True),
        ("numpy.loadtxt", False),
        ("builtins.print", False),
    ],
)
def test_only_what_libraries_call_for_us_is_a_dependency(name, matters, monkeypatch):
    owner, key = name.split(".")
    genuine = getattr(sys.modules[owner], key)
    assert replaced_dependency() is None
    monkeypatch.setattr(name, lambda *args, **keywords: genuine(*args, **keywords))
    assert replaced_dependency() == (name if matters else None)


def test_nothing_is_compiled_on_a_fake_file_system():
    with mock.patch("os.stat"):
        assert replaced_dependency() == "os.stat"
