"""Our threads: the signals that they leave alone, their number, and their share of the GIL."""

import os
import signal
import threading

import pytest

from xla_launch.backend.cpu.cores import affinity, thread_limit
from xla_launch.runtime.process.background import BACKGROUND
from xla_launch.runtime.process.threads import (
    blocked_signals,
    signals_blocked,
)

WORK = """
    import numpy as np
    rng, u = np.random.default_rng(1), np.zeros((300, 300))
    for _ in range(9):
        u = 0.5 * np.roll(u, 1, 0) + rng.random((300, 300))
    print(u[7, 7].hex())
    """
THREADS = """
    import os, pathlib
    def threads(pid="self"):
        return list(pathlib.Path(f"/proc/{pid}/task").iterdir())
    def pool_size():
        return sum("XLAEigen" in (thread / "comm").read_text() for thread in threads())
    def server():
        for folder in pathlib.Path("/proc").glob("[0-9]*"):
            try:
                is_server = b"server_main" in (folder / "cmdline").read_bytes()
                if is_server and (folder / "cwd").resolve() == pathlib.Path.cwd():
                    return int(folder.name)
            except OSError:
                pass
    def mask(thread):
        return int((thread / "status").read_text().split("SigBlk:")[1].split()[0], 16)
    """
needs_two_cpus = pytest.mark.skipif(len(affinity()) < 2, reason="needs two CPUs")


@pytest.mark.slow
@pytest.mark.parametrize("in_process", [False, True])
def test_a_blocked_signal_waits_for_the_script(sandbox, free_port, in_process):
    # A handler for SIGCHLD rules out the compile server.
    start = f"import signal\nif {in_process}: signal.signal(signal.SIGCHLD, lambda *_: None)\n"
    end = """
        print(signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM]))
        print(sum(not mask(thread) >> (signal.SIGTERM - 1) & 1 for thread in threads()))
        os.kill(os.getpid(), signal.SIGTERM)
        print(signal.sigwait([signal.SIGTERM]))
        """
    path = sandbox.write("job.py", start, THREADS, WORK, end)
    port = str(free_port())
    sandbox.same_when_compiled(path, OPENBLAS_NUM_THREADS="1", XLA_LAUNCH_METRICS_PORT=port)


def test_the_mask_is_put_back_and_leaves_faults_alone():
    before = blocked_signals()
    with pytest.raises(KeyError), signals_blocked():
        assert signal.SIGINT in blocked_signals() and signal.SIGSEGV not in blocked_signals()
        raise KeyError
    assert blocked_signals() == before


def test_the_server_can_be_terminated(script):
    source = """
        import signal
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        make_program(make_session()).wait()
        print({mask(thread) for thread in threads(server())})
        os.kill(server(), signal.SIGTERM)
        for _ in range(100):
            time.sleep(0.1 * bool(server()))
        print(server())
        """
    assert script(source, before=THREADS) == ["{0}", "None"]


@pytest.mark.parametrize(
    ("setting", "variable", "limit"),
    [(None, "", 8), (None, " 3,2", 3), (None, "0", 8), (None, "x", 8), (4, "1", 4), (99, "", 8)],
)
def test_the_limit(monkeypatch, setting, variable, limit):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    monkeypatch.setenv("OMP_NUM_THREADS", variable)
    assert thread_limit(setting) == limit


@pytest.mark.slow
@needs_two_cpus
@pytest.mark.parametrize(
    ("flags", "start", "expected"),
    [
        (["--threads", "2"], "os.environ['OMP_NUM_THREADS'] = '1'", "2 True"),
        (["--threads", "1"], "", "1 False"),
        ([], "os.environ['OMP_NUM_THREADS'] = '1'", "1 False"),
        ([], "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])", "1 False"),
    ],
)
def test_the_limit_bounds_the_pool_and_the_draws(sandbox, flags, start, expected):
    end = """
        import xla_launch
        from xla_launch.runtime.process.background import BACKGROUND
        print(pool_size(), BACKGROUND.rng_prefetch.thread is not None)
        print(xla_launch.stats().launches > 0, os.system("printenv PJRT_NPROC XLA_FLAGS") > 0)
        """
    path = sandbox.write("job.py", THREADS, start + "\n", WORK, end)
    done = sandbox.command("--compile", "always", *flags, path)
    assert (done.stdout.splitlines()[1:], done.stderr) == ([expected, "True True"], "")


def test_with_one_thread_a_loop_never_wakes_the_pool(sandbox):
    source = """
        import numpy as np, xla_launch
        def relax(u):
            for _ in range(20):
                u = np.roll(u, 1, 0) + np.roll(u, 1, 1) - np.roll(u, -1, 1) + np.sin(u)
            return u
        def wakeups():
            [pool] = [t for t in threads() if "XLAEigen" in (t / "comm").read_text()]
            words = (pool / "status").read_text().split()
            return int(words[words.index("voluntary_ctxt_switches:") + 1])
        u = np.ones((300, 300))
        relax(u)
        before = wakeups()
        for _ in range(9):
            relax(u)
            print(end="")
        print(wakeups() - before, xla_launch.stats().launches > 9)
        """
    path = sandbox.write("job.py", THREADS, source)
    assert sandbox.command("--compile", "always", "--threads", "1", path).stdout == "0 True\n"


@needs_two_cpus
def test_the_server_follows_the_limit_and_a_later_affinity(script):
    source = """
        make_program(make_session(threads=1)).wait()
        print(sum("XLAEigen" in (thread / "comm").read_text() for thread in threads(server())))
        first, one = server(), {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, one)
        make_program(make_session(), "Sqrt").wait()
        print(server() != first, os.sched_getaffinity(server()) == one)
        """
    assert script(source, before=THREADS) == ["1", "True True"]


@pytest.mark.parametrize("in_process", [False, True])
def test_a_script_that_never_frees_the_gil_still_gets_its_executable(script, in_process):
    source = f"""
        from xla_launch.backend.server import SERVER
        SERVER.has_failed = {in_process}
        sys.setswitchinterval(1000)
        program = make_program(make_session())
        while not program.ready:
            sum(range(100_000))
            program.request()
        print(program(x)[0], RECORDER.stats().launches, sys.getswitchinterval())
        """
    assert script(source) == ["[1. 4. 9.] 1 1000.0"]


def test_the_script_runs_on_while_a_worker_works_without_the_gil():
    ended, log = threading.Event(), []

    def step():
        log.append("before")
        with BACKGROUND.compiling.without_gil(ended.is_set):
            ended.wait(60)
        log.append("after")

    BACKGROUND.compiling.start()
    BACKGROUND.compiling.put(step)
    BACKGROUND.hand_over(until=threading.Event())
    assert log == ["before"]
    ended.set()
    BACKGROUND.hand_over(until=threading.Event())
    assert log == ["before", "after"]
