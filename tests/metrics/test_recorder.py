import sys
import threading

from xla_launch.metrics.events import ClusterRecord, Reason, Refusal, RegionRecord
from xla_launch.metrics.recorder import MAX_RECORDS, Recorder
from xla_launch.metrics.snapshot import Stats


def refusal(line):
    return Refusal(Reason.UNSUPPORTED_CALL, "model.py", line, "calls `print`")


def region(seconds):
    return RegionRecord("loop", "model.py", 1, 9, seconds)


def test_counts_are_exact_under_threads():
    recorder, cluster = Recorder(), ClusterRecord("c", "cpu:0", 5)

    def work():
        for _ in range(5000):
            recorder.launch(cluster)
            recorder.cache_request("memory", hit=True)
            recorder.refusal(refusal(1), None)

    threads = [threading.Thread(target=work) for _ in range(8)]
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    finally:
        sys.setswitchinterval(interval)
    assert recorder.stats() == Stats(launches=40_000, cache_hits=40_000, fallbacks=1)
    assert cluster.launches == 40_000


def test_stats_subtract_and_print():
    recorder, cluster = Recorder(), ClusterRecord("c", "cpu:0", 5)
    recorder.cluster(cluster)
    recorder.compilation(cluster, 0.2)
    before = recorder.stats()
    for _ in range(1200):
        recorder.launch(cluster)
    recorder.cache_request("disk", hit=False)
    assert before == Stats(compilations=1, clusters=1)
    assert str(recorder.stats() - before) == (
        "launches: 1,200, compilations: 0, cache hits: 0, fallbacks: 0, clusters: 0"
    )


def test_an_equal_refusal_counts_once_and_keeps_its_costliest_region():
    recorder, outer = Recorder(), region(3.0)
    for where in (region(1.0), outer, None, region(2.0)):
        recorder.refusal(refusal(4), where)
    recorder.fallback(Reason.SIDE_EXIT)
    recorder.fallback(Reason.SIDE_EXIT)
    snapshot = recorder.snapshot()
    assert snapshot.refusals == {refusal(4): outer}
    assert snapshot.fallbacks == {Reason.UNSUPPORTED_CALL: 1, Reason.SIDE_EXIT: 2}


def test_records_are_bounded_and_keep_what_matters_while_counts_stay_exact():
    recorder, hot, count = Recorder(), ClusterRecord("hot", "cpu:0", 5), 5 * MAX_RECORDS
    recorder.cluster(hot)
    recorder.launch(hot)
    recorder.launch(hot)
    recorder.refusal(refusal(0), region(9.0))
    for index in range(1, count):
        recorder.cluster(cold := ClusterRecord(str(index), "cpu:0", 5))
        recorder.launch(cold)
        recorder.refusal(refusal(index), region(0.1))
    snapshot = recorder.snapshot()
    assert len(snapshot.clusters) <= MAX_RECORDS and hot in snapshot.clusters
    assert len(snapshot.refusals) <= MAX_RECORDS and refusal(0) in snapshot.refusals
    assert snapshot.stats() == Stats(launches=count + 1, fallbacks=count, clusters=count)


def test_a_child_forked_while_another_thread_counts_can_count(sandbox):
    sandbox.write(
        "fork.py",
        """
        import os, signal, threading
        from xla_launch.metrics.events import Reason
        from xla_launch.metrics.recorder import RECORDER

        holder = threading.Thread(target=RECORDER._lock.acquire)
        holder.start()
        holder.join()
        if os.fork() == 0:
            signal.alarm(20)
            RECORDER.fallback(Reason.SLOWER)
            print(RECORDER.stats().fallbacks)
        else:
            os.wait()
        """,
    )
    assert sandbox.python("fork.py").stdout == "1\n"
