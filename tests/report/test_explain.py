import pytest

from xla_launch.metrics.events import ClusterRecord, Reason, Refusal, RegionRecord
from xla_launch.metrics.recorder import Recorder
from xla_launch.report.document import describe
from xla_launch.report.text import explain


def test_records_are_ranked_by_time_and_control_characters_are_escaped():
    recorder = Recorder()
    region = RegionRecord("loop", "/home/model.py", 3, 6)
    cluster = ClusterRecord("c", "cpu:0", 12, region, speedup=4.0)
    recorder.cluster(cluster)
    recorder.compilation(cluster, 0.25)
    recorder.launch(cluster, 1.0, 1.5)
    recorder.refusal(
        Refusal(Reason.UNSUPPORTED_CALL, "/home/model.py", 20, "é\x1b[2J\nx", "move it"),
        RegionRecord("function", "/home/model.py", 18, 22, 1.5),
    )
    recorder.refusal(Refusal(Reason.SLOWER, "/home/model.py", 9, "it lost"), None)
    assert explain(describe(recorder.snapshot(), "/home", False)).splitlines()[3:] == [
        "Compiled",
        "  model.py:3-6 loop: 12 ops on cpu:0, 1 launch in 0.50 s, compiled in 0.25 s, "
        "speed-up 4.00x",
        "",
        "Not compiled",
        "  model.py:18-22 function: 1.50 s as written",
        "    model.py:20 unsupported_call: é\\x1b[2J\\nx",
        "      advice: move it",
        "  model.py:9 slower: it lost",
        "    advice: leave it, or try --numerics fast if the last bits may change",
    ]


def test_a_failing_script_is_explained_after_its_traceback(sandbox):
    sandbox.write(
        "model.py",
        """
        import os
        import numpy as np
        u = np.arange(9.0)
        for _ in range(20):
            u[1:] = 0.5 * (u[1:] + u[:-1])
        for _ in range(20):
            u += os.getpid()
        raise KeyError
        """,
    )
    done = sandbox.command("--compile", "always", "--explain", "model.py")
    report = done.stderr.partition("KeyError\nxla-launch: ")[2]
    assert (done.returncode, done.stdout) == (1, "")
    assert "model.py:4-5 loop" in report and "model.py:7 unsupported_call" in report


@pytest.mark.slow
def test_a_recompilation_says_what_changed_in_the_scripts_own_names(sandbox):
    sandbox.write(
        "model.py",
        """
        import jax.numpy as jnp, numpy as np, types, xla_launch
        grid, table = types.SimpleNamespace(gap=2), {"f": np.sqrt}
        def relax(u):
            for _ in range(9):
                u[grid.gap:] = table["f"](u[grid.gap:] + u[:-grid.gap])
        relax(np.ones(100))
        relax(np.ones(101))
        table["f"] = np.abs
        relax(np.ones(101))
        grid.gap = 3
        relax(np.ones(101))
        for n in (3, 4):
            (jnp.ones(n) * jnp.asarray(np.ones(n)) / 3 + 1).tolist()
        data, total = np.ones((9, 4)), jnp.zeros(4)
        for i in range(9):
            total = jnp.sqrt(total + data[i]) / 3 + 1
        text = xla_launch.explain()
        assert "Not compiled" not in text, "a loop around JAX calls is no refusal"
        print(repr(text) == text, text.partition("Recompiled")[2].strip())
        """,
    )
    lines = sandbox.command("--compile", "always", "model.py").stdout.splitlines()
    assert lines[0] == "True model.py:3-5 function: u: float64[100] -> float64[101]"
    assert [line.partition(": ")[2] for line in lines[1:3]] == [
        "table['f']: sqrt -> absolute",
        "grid.gap: 2 -> 3",
    ]
    assert lines[-1] == "  model.py:13 JAX calls: an array: float32[3] -> float32[4]"
