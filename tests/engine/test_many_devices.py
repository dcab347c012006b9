"""Placement, parallel devices and remote execution, on virtual CPU devices."""

import os
import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest

PRELUDE = """
import sys, threading, warnings
import numpy as np
from pytest import raises, warns
from xla_launch.engine import *
from xla_launch.metrics.recorder import RECORDER

def launches():
    return RECORDER.snapshot().launches
"""


@pytest.fixture
def on_three_devices(sandbox):
    def run(source):
        script = sandbox.write("script.py", PRELUDE, source)
        done = sandbox.python(script, JAX_NUM_CPU_DEVICES="3", JAX_PLATFORMS="cpu")
        assert (done.stderr, done.returncode) == ("", 0)

    return run


def test_placement_policies(on_three_devices):
    on_three_devices("""
        context = Context(placement="explicit")
        assert context.list_devices() == ["cpu:0", "cpu:1", "cpu:2"]
        real, whole = context.constant(2.0), context.constant(2)
        with context.device("cpu:1"):
            with raises(PlacementError, match="Neg runs on cpu:1, and its input 0 is on cpu:0"):
                -whole
            result = -real.to("cpu:1")
            assert (result.device, float(result), launches()) == ("cpu:1", -2, {"cpu:1": 1})
            with context.placement("silent_for_int32"):
                assert int(-whole) == -2
                raises(PlacementError, lambda: -real)
            with context.placement("warn"), warns(UserWarning, match="so it is copied") as seen:
                -real
            assert seen[0].filename == __file__
            with context.placement("silent"):
                -real
                others = []
                look = lambda: others.append(raises(PlacementError, lambda: -result))
                thread = threading.Thread(target=look)
                thread.start(), thread.join()
                assert others
        """)


def test_a_parallel_device(on_three_devices):
    on_three_devices("""
        both = ParallelDevice(["cpu:1", "cpu:2"])
        parts = [np.array([1.0, 2.0]), np.array([3.0, 5.0])]
        x = both.pack(parts)
        np.testing.assert_array_equal(both.unpack(both.all_reduce(x * 2)), [[8, 14]] * 2)
        assert launches() == {"cpu:1": 2, "cpu:2": 2}
        share = both.run(lambda x: x / ops.AllReduce(ops.Sum(x, 0)), x)
        np.testing.assert_array_equal(both.unpack(share), np.array(parts) / 11)
        assert launches() == {"cpu:1": 3, "cpu:2": 3}
        assert both.unpack(ops.Reshape(x, [2, 1]))[1].tolist() == [[3], [5]]
        assert launches() == {"cpu:1": 4, "cpu:2": 4}
        with GradientTape() as tape:
            tape.watch(x)
            y = ops.Sum(x * x, 0)
        np.testing.assert_array_equal(both.unpack(tape.gradient(y, x)), np.array(parts) * 2)

        uneven = both.pack([np.ones(1), np.ones(3)])
        assert both.unpack(ops.Sum(uneven, 0)) == [1, 3]
        for misuse, message in (
            (lambda: both.all_reduce(uneven), "one shape on all of them"),
            (lambda: both.pack(parts[:1]), "one value for each of 2 devices"),
            (lambda: both.pack([1, 1.0]), "one dtype, not float32 and int32"),
            (lambda: x + parts[0], "has not been packed"),
            (lambda: x + ops.constant(parts[0]), "has not been packed"),
            (lambda: ops.GatherV2(x, both.pack([0, 2]), 0), "index is not in"),
            (x.numpy, "read them with unpack"),
            (lambda: ParallelDevice(["cpu:1", "cpu:1"]), "not distinct"),
        ):
            with raises(ValueError, match=message):
                misuse()
        """)


def test_a_parallel_device_runs_on_host_kernels_when_its_launch_is_cancelled(on_three_devices):
    on_three_devices("""
        from xla_launch.runtime.process.background import BACKGROUND
        both = ParallelDevice(["cpu:1", "cpu:2"])
        x = both.pack([1.0, 3.0])
        assert both.unpack(x * x) == [1, 9] and launches() == {"cpu:1": 1, "cpu:2": 1}
        BACKGROUND.disable("the workers have stopped")
        assert both.unpack(x * x) == [1, 9]  # Its executable may no longer be launched.
        assert both.unpack(x + x) == [2, 6]  # It can no longer be compiled.
        assert launches() == {"cpu:1": 1, "cpu:2": 1}
        with raises(ValueError, match="AllReduce needs one launch.*the workers have stopped"):
            both.all_reduce(x)
        """)


def test_check_compares_a_parallel_launch_with_the_host(on_three_devices):
    on_three_devices("""
        import contextlib, io
        from xla_launch.ops import OPS
        OPS["Subtract"].formula = lambda x, y: x + y
        both = ParallelDevice(["cpu:1", "cpu:2"], Context(check=True))
        x = both.pack([3.0, 4.0])
        with contextlib.redirect_stderr(io.StringIO()) as said:
            assert both.unpack(both.run(trace(lambda x: x * x - 1.0, 1.0), x)) == [8, 15]
        assert "check failed" in said.getvalue() and launches() == {"cpu:1": 1, "cpu:2": 1}
        assert both.unpack(both.all_reduce(x)) == [7, 7]
        """)


@pytest.mark.slow
@pytest.mark.parametrize("fate", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "frozen"])
def test_two_processes_run_one_cluster_until_one_fails(sandbox, free_port, fate):
    worker = """
        coordinator, task, port = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
        join(coordinator, tasks=2, task=task, timeout=60, launch_timeout=3)
        context = Context(metrics_port=port)
        both = ParallelDevice(context.list_devices(), context)
        share = trace(lambda x: x / ops.AllReduce(x), 1.0)
        x = both.pack([1.0 + 2 * task])
        print(*both.devices, *both.unpack(both.run(share, x)), flush=True)
        input()
        with raises(PeerError):
            both.run(share, x)
        print("raised", flush=True)
        """
    command = [sys.executable, sandbox.write("worker.py", PRELUDE, worker)]
    coordinator, ports = f"127.0.0.1:{free_port()}", [free_port(), free_port()]
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    options["env"] = os.environ | {"JAX_PLATFORMS": "cpu"}
    tasks = [
        subprocess.Popen([*command, coordinator, str(task), str(port)], **options)
        for task, port in enumerate(ports)
    ]
    try:
        for task, port, share in zip(tasks, ports, (0.25, 0.75), strict=True):
            lines = (line for line in task.stdout if line.startswith("task:"))
            assert next(lines) == f"task:0/cpu:0 task:1/cpu:0 {share}\n"
            with urlopen(f"http://127.0.0.1:{port}/metrics") as page:
                assert b'xla_launch_launches_total{device="cpu:0"} 1.0' in page.read()
        tasks[1].send_signal(fate)
        print(file=tasks[0].stdin, flush=True)
        assert tasks[0].stdout.readline() == "raised\n"
    finally:
        for task in tasks:
            task.kill()
            task.communicate()
