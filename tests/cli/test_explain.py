from xla_launch.metrics.events import ClusterRecord, Reason, Refusal, RegionRecord
from xla_launch.metrics.recorder import Recorder
from xla_launch.report.text import explain


def test_records_are_listed_by_line_and_control_characters_are_escaped():
    recorder = Recorder()
    region = RegionRecord("loop", "/home/model.py", 3, 6)
    cluster = ClusterRecord("c", "cpu:0", 12, region, speedup=4.0)
    recorder.cluster(cluster)
    recorder.compilation(cluster, 0.25)
    recorder.launch(cluster)
    recorder.refusal(
        Refusal(Reason.UNSUPPORTED_CALL, "/home/model.py", 20, "é\x1b[2J\nx", "move it"),
        RegionRecord("function", "/home/model.py", 18, 22, 1.5),
    )
    recorder.refusal(Refusal(Reason.SLOWER, "/home/model.py", 9, "it lost"), None)
    assert explain(recorder.snapshot(), "/home").splitlines()[2:] == [
        "Compiled",
        "  model.py:3-6 loop: 12 ops on cpu:0, 1 launch, compiled in 0.25 s, speed-up 4.00x",
        "",
        "Not compiled",
        "  model.py:9 slower: it lost",
        "  model.py:20 unsupported_call: é\\x1b[2J\\nx",
        "    time: 1.50 s as written in the function at model.py:18-22",
        "    advice: move it",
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
