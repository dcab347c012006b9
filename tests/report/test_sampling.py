"""The sampler finds where real scripts spend their time, and they cannot tell that it does."""

import json
import sys
import threading
import time

import pytest

from xla_launch.report.stacks import frames_of


def test_a_sample_at_a_jump_that_has_no_line_stays_in_its_loop():
    found, started = [], threading.Event()

    def spin():
        started.set()
        while len(found) < 20:
            for i in range(50):
                if i < 0:
                    i = -i

    thread = threading.Thread(target=spin)
    thread.start()
    started.wait()
    while len(found) < 20:
        found += [x[1] - x[3] for x in frames_of(thread.ident) if x[2].endswith(".spin")]
        time.sleep(0)
    thread.join()
    assert set(found) <= {1, 2, 3, 4, 5}


def test_every_kind_of_time_is_mentioned(sandbox):
    sandbox.write("helper.py", "def spin(busy):\n    while busy():\n        sum(range(500))\n")
    sandbox.write(
        "model.py",
        """
        import threading, time
        import helper
        def timer(seconds=0.15):
            end = time.thread_time() + seconds
            return lambda: time.thread_time() < end
        def ticks(busy):
            while busy():
                yield sum(range(500))
        def work():
            helper.spin(timer())
        set(ticks(timer()))
        time.sleep(0.3)
        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        import numpy
        """,
    )
    done = sandbox.command("--report", "run.json", "model.py", XLA_LAUNCH_EXCLUDE_MODULES="helper")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads((sandbox.folder / "run.json").read_text())
    account = report["account"]
    assert next(iter(report)) == "summary" and " s waiting" in report["summary"]
    assert sum(account["parts"].values()) == pytest.approx(report["seconds"])
    said = [(x["source"], x["detail"], x["region"] or {}) for x in account["places"]]
    assert any(x == "time.sleep(0.3)" and y.startswith("waiting") for x, y, _ in said)
    assert any((x, y) == ("import numpy", "importing") for x, y, _ in said)
    assert any(z.get("kind") == "generator" for _, _, z in said)
    if sys.platform == "linux":
        assert any(y == "the module helper is excluded" for _, y, _ in said)


def test_the_script_cannot_tell_that_it_is_sampled(sandbox):
    sandbox.write(
        "model.py",
        """
        import cProfile, gc, os, signal, threading, time
        from xla_launch.runtime.process.writers import other_writers
        freed_on, collecting = set(), set()
        class Cycle:
            def __del__(self):
                freed_on.add(threading.get_ident())
        def make():
            cycle = Cycle()
            cycle.itself, alone = cycle, Cycle()
        end = time.monotonic() + 0.3
        while time.monotonic() < end:
            make()
            collecting.add(gc.isenabled())
        print(freed_on == {threading.get_ident()}, collecting == {True}, other_writers().name)
        print(len(threading.enumerate()), signal.getitimer(signal.ITIMER_REAL))
        with cProfile.Profile() as profile:
            time.sleep(0.05)
        print([x.callcount for x in profile.getstats() if "sleep" in str(x.code)])
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGUSR1})
        os.kill(os.getpid(), signal.SIGUSR1)
        time.sleep(0.03)
        print(signal.sigwait({signal.SIGUSR1}), flush=True)
        if not os.fork():
            stop = threading.Event()
            threading.Thread(target=stop.wait).start()
            print(other_writers().name, flush=True)
            os._exit(0)
        os.wait()
        """,
    )
    done = sandbox.same_as_python("model.py", flags=("--report", "run.json"))
    assert done.stdout.startswith("True True NONE\n") and done.stdout.endswith("THREADS\n")
    assert json.loads((sandbox.folder / "run.json").read_text())["account"]["is_sampled"]


def test_cells_go_by_their_number_and_the_time_between_them_is_left_out(sandbox):
    pytest.importorskip("IPython")
    sandbox.write(
        "shell.py",
        """
        import time
        from IPython.core.interactiveshell import InteractiveShell
        shell = InteractiveShell.instance()
        for cell in (
            "import xla_launch; xla_launch.enable(compile='always')",
            "import os, time, numpy as np\\nfor i in range(9):\\n    os.getpid()",
            "time.sleep(0.2)",
            "print(xla_launch.explain())",
        ):
            shell.run_cell(cell, store_history=True)
            time.sleep(0.2)
        """,
    )
    text = sandbox.python("shell.py", IPYTHONDIR=str(sandbox.folder)).stdout
    assert "In[2]:3 unsupported_call: `os.getpid` is not compiled\n      | os.getpid()" in text
    assert "In[3]:1: " in text and "ipython-input" not in text and "shell.py" not in text
