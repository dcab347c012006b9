import functools
import signal
import threading

import numpy as np
import pytest

import xla_launch

KERNEL = """
import numpy as np
def smooth(u):
    for _ in range(20):
        u[1:] = 0.5 * (u[1:] + u[:-1])
    return u
"""
LAUNCHED = """
def launched(function):
    before = xla_launch.stats()
    function(np.arange(9.0))
    return (xla_launch.stats() - before).launches > 0
"""


def smooth(u):
    for _ in range(20):
        u[1:] = 0.5 * (u[1:] + u[:-1])
    return u


def launches(function):
    before = xla_launch.stats()
    np.testing.assert_array_equal(function(np.arange(9.0)), smooth(np.arange(9.0)))
    return (xla_launch.stats() - before).launches


def same_with_and_without_enable(sandbox, text, *program):
    sandbox.write("script.py", text.replace("ENABLE", "pass"))
    plain = sandbox.python(*program)
    sandbox.write("script.py", text.replace("ENABLE", "xla_launch.enable()"))
    ours = sandbox.python(*program, XLA_LAUNCH_COMPILE="always", XLA_LAUNCH_METRICS_FILE="run.prom")
    assert (ours.stderr, ours.stdout) == (plain.stderr, plain.stdout)
    assert ours.returncode == plain.returncode
    return ours


def test_enable_compiles_the_rest_of_the_script_and_runs_each_statement_once(sandbox):
    sandbox.write("random.py", "print('the user never imports this')")
    script = """
        '''The docstring.'''
        from __future__ import annotations
        import numpy as np
        import xla_launch
        print("before")
        if __name__ == "__main__":
            ENABLE; "not the docstring"
            ENABLE
            u: Undefined = np.arange(9.0)
        else:
            print("never")
        for step in range(20):
            u[1:] = 0.5 * (u[1:] + u[:-1])
        print(u.tolist(), step, __doc__, __annotations__, list(globals()))
        """
    assert same_with_and_without_enable(sandbox, script, "script.py").returncode == 0
    assert sandbox.total("xla_launch_launches_total") > 0


@pytest.mark.parametrize(
    ("ending", "program", "status"),
    [
        ("1 / 0", ["script.py"], 1),
        ("1 / 0", ["-m", "script"], 1),
        ("raise SystemExit(4)", ["script.py"], 4),
        ("raise KeyboardInterrupt", ["script.py"], -signal.SIGINT),
        ("pass", ["-c", "import runpy; runpy.run_path('script.py', None, '__main__'); exit(5)"], 5),
    ],
)
def test_after_enable_the_script_ends_as_under_python(sandbox, ending, program, status):
    script = f"import xla_launch\nENABLE\nprint('once')\n{ending}\n"
    assert same_with_and_without_enable(sandbox, script, *program).returncode == status


def test_enable_inside_a_try_returns_and_says_what_it_missed(sandbox):
    sandbox.write(
        "script.py",
        """
        try:
            import xla_launch
            xla_launch.enable(explain=True)
        except BaseException:
            print("caught")
        print("once")
        """,
    )
    done = sandbox.python("script.py")
    assert done.stdout == "once\n"
    assert "script.py:3 unsupported_syntax: enable() cannot reach the rest" in done.stderr


def test_enable_in_a_function_covers_existing_functions_and_later_imports(sandbox):
    sandbox.write("later.py", KERNEL)
    sandbox.write(
        "script.py",
        "import xla_launch\n",
        KERNEL,
        LAUNCHED,
        """
        def main():
            print(launched(smooth))
            xla_launch.enable(compile="always")
            import later
            print(launched(smooth), launched(later.smooth))
            xla_launch.disable()
            print(launched(smooth), launched(later.smooth))
            xla_launch.enable(compile="always")
            print(launched(smooth), launched(later.smooth))
        main()
        """,
    )
    done = sandbox.python("script.py")
    assert (done.stdout, done.stderr) == ("False\nTrue True\nFalse False\nTrue True\n", "")


def test_under_the_command_enable_adds_outputs_and_cannot_undo_never(sandbox):
    sandbox.write(
        "script.py",
        """
        import xla_launch
        xla_launch.enable(compile="always", metrics_file="run.prom")
        xla_launch.enable(numerics="fast")
        """,
        KERNEL,
        LAUNCHED,
        "print(launched(xla_launch.autocluster(smooth, compile='always')))",
    )
    done = sandbox.command("--compile", "never", "script.py")
    assert done.stdout == "False\n"
    assert (
        done.stderr == "xla-launch: warning: already enabled, so enable() did not change numerics\n"
    )
    assert sandbox.total("xla_launch_build_info") == 1


def test_autocluster_compiles_one_function_with_its_callees_until_the_caches_are_cleared():
    def outer(u):
        return smooth(u * 1.0)

    assert xla_launch.autocluster(compile="always", disk_cache=False)(outer) is outer
    assert launches(outer) > 0 and launches(smooth) == 0
    before = xla_launch.stats()
    assert launches(outer) > 0 and (xla_launch.stats() - before).compilations == 0
    xla_launch.clear_caches()
    assert launches(outer) > 0 and (xla_launch.stats() - before).compilations > 0


def test_bare_autocluster_reads_the_environment_and_sees_through_wrappers(monkeypatch):
    monkeypatch.setenv("XLA_LAUNCH_COMPILE", "always")

    class Model:
        @xla_launch.autocluster
        @staticmethod
        @functools.singledispatch
        def run(u):
            return smooth(u * 1.0)

    assert launches(Model.run) > 0


def test_bad_arguments_are_errors_that_name_them():
    with pytest.raises(ValueError, match="unknown setting 'speed'; choose from compile"):
        xla_launch.enable(speed=11)
    with pytest.raises(TypeError, match="function written in Python, not <ufunc 'sin'>"):
        xla_launch.autocluster(np.sin)


def test_outside_compilation_pauses_this_thread_only():
    @xla_launch.autocluster(compile="always")
    def outer(u):
        return smooth(u * 1.0)

    @xla_launch.autocluster(compile="always")
    def caller(u):
        return paused(u)

    paused, elsewhere = xla_launch.outside_compilation(outer), []
    with pytest.raises(KeyError), xla_launch.outside_compilation():
        assert launches(paused) == launches(outer) == 0
        thread = threading.Thread(target=lambda: elsewhere.append(launches(outer)))
        thread.start()
        thread.join()
        raise KeyError
    assert launches(caller) == launches(xla_launch.outside_compilation()(outer)) == 0
    assert elsewhere[0] > 0 and launches(outer) > 0


def test_the_extension_in_a_real_ipython_shell(sandbox):
    loop = "for _ in range(20):\n    u[1:] = 0.5 * (u[1:] + u[:-1])\n"
    cells = [
        (KERNEL + "u = np.arange(9.0)", False),
        ("%load_ext xla_launch", False),
        (loop, True),
        ("smooth(u);", True),
        (f"%%time\n{loop}", True),
        ("from __future__ import annotations", False),
        ("def typed(u: Undefined): pass", False),
        ("import asyncio\nfor _ in range(2):\n    await asyncio.sleep(0)", False),
        (
            "def f(n):\n    %time for i in range(9): n += i * i\nf(1)\nassert 'n' not in dir()",
            False,
        ),
        ("%unload_ext xla_launch", False),
        (loop + "smooth(u);", False),
    ]
    sandbox.write(
        "shell.py",
        f"""
        import xla_launch
        from IPython.terminal.interactiveshell import TerminalInteractiveShell
        shell = TerminalInteractiveShell.instance()
        for cell, should_launch in {cells!r}:
            before = xla_launch.stats()
            shell.run_cell(cell, store_history=True).raise_error()
            assert ((xla_launch.stats() - before).launches > 0) == should_launch, cell
        print(shell.user_ns["u"].tolist())
        """,
    )
    done = sandbox.python("shell.py", XLA_LAUNCH_COMPILE="always", IPYTHONDIR=str(sandbox.folder))
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.endswith(
        f"{functools.reduce(lambda u, _: smooth(u), range(5), np.arange(9.0)).tolist()}\n"
    )
