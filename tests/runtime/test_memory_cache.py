"""Sharing, bounding and dropping executables in memory."""

import gc
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from xla_launch.backend.codegen import Lowered
from xla_launch.backend.server import SERVER
from xla_launch.runtime.process.background import Cancelled


def square(g, x):
    return [g.op("Square", x)]


def test_equal_clusters_share_an_executable(make_rig, x):
    rig = make_rig(exclude_ops=("Negative",))
    program = rig.program(lambda g, x: square(g, g.op("Negative", *square(g, x))), x)
    np.testing.assert_array_equal(program(x)[0], x**4)
    assert (rig.stats.compilations, rig.stats.cache_hits, rig.stats.launches) == (1, 1, 2)


def test_the_key_tells_apart_all_that_changes_the_code(rig, x):
    def scaled(factor):
        return lambda g, x: [g.op("Multiply", x, g.const(factor, x.dtype))]

    for factor, array in [(0.0, x), (-0.0, x), (0.0, x[:2]), (0.0, x.astype(np.float32))]:
        assert rig.program(scaled(factor), array)(array)[0].tobytes() == (array * factor).tobytes()
    rig.program(scaled(0.0), x, threads=False)
    rig.program(scaled(0.0), x, whole_loops=True)
    assert (rig.stats.compilations, rig.stats.cache_hits) == (6, 0)


def test_many_threads_cause_one_compilation(rig, x):
    barrier = threading.Barrier(8)

    def work(offset):
        barrier.wait()
        return all((rig.run(square, x + offset)[0] == (x + offset) ** 2).all() for _ in range(20))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(work, range(8)))
    assert (rig.stats.compilations, rig.stats.launches) == (1, 160)


def test_the_least_recently_launched_is_evicted_and_comes_back(make_rig, x):
    rig = make_rig(memory_cache_entries=2)
    first, second = rig.program(square, x[:1]), rig.program(square, x[:2])
    first(x[:1])
    third = rig.program(square, x[:3])
    assert (first.ready, second.ready, third.ready, second.error) == (True, False, True, None)
    snapshot = rig.recorder.snapshot()
    assert snapshot.cache_evictions == {"memory": 1} and snapshot.cache_bytes["memory"] > 0
    second.request()
    second.wait()
    assert second(x[:2])[0].tolist() == [1, 4]
    assert first(x[:1])[0].tolist() == [1]  # Evicted in turn, and fetched by the call.
    assert (rig.stats.compilations, rig.stats.clusters) == (5, 3)


@pytest.mark.slow
def test_programs_do_not_keep_evicted_executables_alive(make_rig, x):
    import jax

    rig, client = make_rig(memory_cache_entries=2), jax.devices()[0].client
    gc.collect()
    before = len(client.live_executables())
    programs = [rig.program(square, x[:length]) for length in range(6)]
    for length, program in list(enumerate(programs))[-2:]:
        program(x[:length])
    gc.collect()
    assert len(client.live_executables()) - before <= 2
    rig.session.clear_caches()
    gc.collect()
    assert len(client.live_executables()) <= before
    assert not any(program.ready for program in programs)
    assert rig.recorder.snapshot().cache_bytes["memory"] == 0


def test_plans_are_bounded_too(make_rig, x):
    rig = make_rig(memory_cache_entries=2)
    plans = [weakref.ref(rig.plan(lambda g, x, k=k: [g.const(k)], x)) for k in range(5)]
    assert [plan() is not None for plan in plans] == [False, False, False, True, True]


def test_a_program_larger_than_the_cache_is_an_error(make_rig, x):
    rig = make_rig(memory_cache_entries=1, exclude_ops=("Negative",))
    program = rig.program(lambda g, x: square(g, g.op("Negative", g.op("Sqrt", x))), x)
    assert not program.ready and "needs 2 executables" in str(program.error)


def test_lowering_does_not_queue_behind_a_compilation(rig, x, monkeypatch):
    release, compile_ = threading.Event(), Lowered._compile
    monkeypatch.setattr(SERVER, "has_failed", True)
    monkeypatch.setattr(Lowered, "_compile", lambda self: release.wait(60) and compile_(self))
    programs = [rig.program(square, x[:length], wait=False) for length in (1, 2)]
    programs[1].request()
    assert rig.stats.compilations == 0
    release.set()
    programs[1].wait()
    assert programs[0].ready and programs[1].ready


def test_close_drops_the_queue_and_plans_still_run(rig, gate, x):
    running, queued = rig.program(gate.build, x, wait=False), rig.program(square, x, wait=False)
    gate.reached.wait()
    closing = threading.Thread(target=rig.session.close)
    closing.start()
    queued.wait()
    assert closing.is_alive()
    gate.opened.set()
    closing.join()
    assert isinstance(running.error, Cancelled) and isinstance(queued.error, Cancelled)
    np.testing.assert_array_equal(rig.run(square, x)[0], x * x)
    assert rig.stats.compilations == 0 and not rig.session.can_compile
