"""What needs a process of its own: the disk cache, a live endpoint, signals and threads."""

import os
import re
import socket
import subprocess
import sys
import urllib.request

import pytest

SCRIPT = """
import numpy as np
RATE = 0.5
def helper(x):
    return x / 4
u = np.arange(8.0)
for _ in range(30):
    u[1:] = RATE * u[1:] + 0.125 * helper(u[:-1])
print(u.tolist())
"""


@pytest.mark.slow
def test_a_second_run_compiles_nothing_and_an_edit_is_never_stale(sandbox):
    runs = [
        (SCRIPT, 1),
        (SCRIPT, 0),
        (SCRIPT.replace("RATE = 0.5", "RATE = 0.75"), 0),
        (SCRIPT.replace("0.125", "0.25"), 1),
        (SCRIPT.replace("x / 4", "x * 4"), 1),
    ]
    for text, compilations in runs:
        sandbox.write("script.py", text)
        sandbox.same_when_compiled("script.py", PYTHONDONTWRITEBYTECODE="1")
        assert sandbox.total("xla_launch_compilations_total") == compilations


def test_auto_enters_a_running_loop_and_a_scrape_sees_the_launches_rise(sandbox):
    sandbox.write(
        "script.py",
        """
        import os
        import numpy as np
        u, step = np.zeros(16), 0
        while True:
            step += 1
            for i in range(16):
                u[i] += 1
            if step % 5000 == 0:
                print(step, u.min(), u.max(), flush=True)
        """,
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [sys.executable, "-m", "xla_launch", "run", "--metrics-port", str(port), "script.py"]
    opener, seen = urllib.request.build_opener(urllib.request.ProxyHandler({})), set()
    with subprocess.Popen(
        command, cwd=sandbox.folder, env=os.environ | sandbox.env, stdout=subprocess.PIPE, text=True
    ) as process:
        try:
            for _, line in zip(range(2000), process.stdout, strict=False):
                assert len(set(map(float, line.split()))) == 1
                text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
                seen.update(
                    re.findall(
                        r'^xla_launch_launches_total\{device="\w+:0"\} ([1-9].*)', text, re.M
                    )
                )
                if len(seen) == 2:
                    break
        finally:
            process.kill()
    assert len(seen) == 2


def test_a_signal_handler_never_sees_half_a_commit(sandbox):
    sandbox.write(
        "script.py",
        """
        import signal, traceback
        import numpy as np
        from xla_launch import stats
        def stop_once_compiled(*_):
            if stats().launches > 3:
                raise TimeoutError
            signal.setitimer(signal.ITIMER_REAL, 0.001)  # A repeating one would re-enter this.
        stats()
        signal.signal(signal.SIGALRM, stop_once_compiled)
        signal.setitimer(signal.ITIMER_REAL, 0.001)
        a, b, n = np.zeros(4), np.zeros(4), 0
        try:
            while True:
                a += 1
                b -= 1
                n += 1
        except TimeoutError as error:
            assert {f.filename for f in traceback.extract_tb(error.__traceback__)} == {__file__}
            print(n > 0, 0 <= a[0] - n <= 1, 0 <= a[0] + b[0] <= 1)
        """,
    )
    done = sandbox.command("--compile", "always", "script.py")
    assert (done.stdout, done.stderr) == ("True True True\n", "")


def test_threads_that_fill_rows_of_one_array_keep_each_others_work(sandbox):
    sandbox.write(
        "script.py",
        """
        from concurrent.futures import ThreadPoolExecutor
        import numpy as np
        table = np.zeros((40, 50))
        def fill(row):
            for i in range(3000):
                table[row, i % 50] += row + 1
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fill, range(40)))
        print(table.sum(1).tolist())
        """,
    )
    sandbox.same_when_compiled("script.py")


def test_no_array_outlives_its_last_variable(sandbox):
    sandbox.write(
        "script.py",
        """
        import weakref
        import numpy as np
        def work():
            u = np.ones(5)
            watch = weakref.ref(u)
            for _ in range(20):
                u = u * 0.5 + 1
            print(watch() is None, u)
        work()
        """,
    )
    assert sandbox.same_when_compiled("script.py").stdout.startswith("True")


def test_a_launch_that_runs_out_of_memory_leaves_the_arrays_intact(sandbox):
    sandbox.write("script.py", SCRIPT)
    sandbox.write(
        "starved.py",
        """
        from xla_launch.runtime.specialized_plan import SpecializedPlan
        def fail(*arguments):
            raise MemoryError("RESOURCE_EXHAUSTED")
        fail.__code__ = fail.__code__.replace(co_filename="<xla>")
        SpecializedPlan.__call__ = fail
        import script
        """,
    )
    done = sandbox.command("--compile", "always", "--explain", "starved.py")
    assert done.stdout == sandbox.python("script.py").stdout
    assert "launch_error: MemoryError: RESOURCE_EXHAUSTED" in done.stderr


def test_a_script_saved_on_windows_compiles(sandbox):
    text = "\ufeff# Größe\n" + SCRIPT.replace("    ", "\t")
    (sandbox.folder / "script.py").write_bytes(text.replace("\n", "\r\n").encode())
    sandbox.same_when_compiled("script.py")
