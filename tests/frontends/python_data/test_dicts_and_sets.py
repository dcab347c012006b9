"""Dicts and sets that are searched and changed by keys which are known only at run time."""

import operator
import sys
import tracemalloc
from itertools import chain, starmap

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.python_data import lookup_programs
from xla_launch.frontends.numpy.dispatch import specialization, tracing
from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit, exhaust
from xla_launch.frontends.numpy.rules.lookup.tables import loaded
from xla_launch.frontends.numpy.rules.lookup.tables.snapshots import Snapshot
from xla_launch.metrics.events import Reason
from xla_launch.runtime.policy.chunking import ChunkSizer
from xla_launch.runtime.process.writers import Writers


def test_few_keys_are_compared_one_by_one():
    compiled("""
        import enum

        Kind = enum.Enum("Kind", "A B")

        class World:
            moves = {0: (-1, 0), True: (0, 1.5), 2.0: (1, "x")}

        mixed = {"a": 1, (1, "b"): 2.5, None: 3, Kind.B: 4, 0.1: 5, 3: np.float32(6)}
        actions, walls = {0: np.sin, 1: math.cos}, frozenset({(0, 1), (2, 2)})
        total, text = 0.0, "abc"
        for i in range(40):
            row, column = World.moves[i % 3]
            c, kind = text[i % 3], Kind.A if i % 2 else Kind.B
            total += mixed.get(c, 0) + mixed.get((i % 2, c), 0) + mixed.get(kind, 0)
            total += (np.float32(0.1 * i) in mixed) + (i / 2 in mixed) + actions[i % 2](i)
            total += ((row, i % 3) in walls) + (i in {1, 2, 30}) + len(mixed)
    """)


def test_large_tables_are_read():
    compiled("""
        sparse = {k * 1024 - 9000: k / 3 if k % 2 else k for k in range(500)}
        pairs = {(a, b): (ord(a), b + a) for a in "ACGTé" for b in "ACGT"}
        halves = {k / 2: str(k) for k in range(-20, 20)}
        words, text = {"GATT", "", "TACAG", *"abcdefghijklmnop"}, "GATTACAGé" * 9
        total = 0
        for i in range(70):
            total += sparse.get(i * 512 - 9000, -1) + (np.int8(i) in sparse)
            number, swapped = pairs.get((text[i], text[i + 1]), (0, "no"))
            name = halves[-0.0 * i] + halves[i % 9]
            total += number + (text[i : i + 4] in words) + (text[i : i + i % 7] in words)
    """)


def test_values_change_and_keep_their_types():
    compiled("""
        from collections import Counter, defaultdict

        plain, counter = dict.fromkeys(range(30), 0), Counter("abcabc")
        sums = defaultdict(float, {(k, k % 2): k for k in range(20)})
        same, text = plain, "abcd" * 20
        for i in range(60):
            plain[i % 20] += 0.5 if i % 7 == 3 else 1
            same[i % 9] = plain[i % 5] > 1
            counter[text[i]] += counter["z"] + 1
            sums[i % 25, i % 2] += i
    """)


def test_keys_come_and_go_in_order():
    compiled("""
        memo, seen, window = {}, set(), {k * 8 for k in range(5)}
        x = 1
        for i in range(300):
            x = x * 31 % 101
            if (x % 9, x % 5) not in seen:
                seen.add((x % 9, x % 5))
            memo[x % 40] = memo.get(x % 40, 0) + len(seen)
            if i % 3 == 0:
                last = memo.pop(x % 17, None)
            memo.setdefault(np.int64(x % 50), len(memo))
            window.add(x * 8)
            window.discard(i % 101 * 8)
    """)


def test_loops_go_over_dicts():
    compiled("""
        scores = {f"player {k}": k * 7 % 11 for k in range(20)}
        weights, few = {k: k / 2 for k in range(40)}, {"a": 1, "b": 2.5}
        for step in range(20):
            for name, score in scores.items():
                scores[name] = (score * 5 + step) % 13
            best = max(scores, key=scores.get)
            total = sum(weights.values())
            for key in few:
                few[key] += 1
        for key, weight in weights.items():
            weights[key] = weight * weights[39 - key]
    """)


def test_values_may_be_lists_and_arrays():
    compiled("""
        from collections import defaultdict

        graph = {(k, 0): [(k + j) % 20 for j in range(k % 4)] for k in range(20)}
        table, groups = {k: np.zeros(3) for k in range(20)}, defaultdict(list)
        for i in range(50):
            for other in graph[i % 20, 0]:
                table[other][i % 3] += 1 + table[i % 20].max()
            groups[i % 7].append(i)
    """)


def test_the_region_makes_dicts_and_sets():
    compiled("""
        from collections import Counter

        start, text = {f"team {k}": k for k in range(15)}, "the quick brown fox" * 3
        results = []
        for i in range(12):
            ratings, points = dict(start), dict.fromkeys(start, 0)
            seen, counts = {i}, Counter(text[i : i + 40])
            for j in range(20):
                seen.add(i * j % 13)
            for name in start:
                points[name] += ratings[name] * len(seen) % 7 + counts[text[i]]
            results.append(points)
    """)


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.parametrize("use", ["total += d[key]", "d[key] += 1"])
def test_a_missing_key_raises_in_its_iteration(size, use):
    report = run_both(f"""
        d, total = dict.fromkeys(range({size}), 1), 0
        for i in range(40):
            key = i % 3 if i < 33 else 99
            {use}
    """)
    assert report.launches


def test_a_dict_that_grows_under_a_loop_raises():
    report = run_both("""
        d = dict.fromkeys(range(20), 1)
        for step in range(30):
            for key in d:
                d[key + (step == 25)] = step
    """)
    assert report.launches


def test_dicts_may_be_items():
    compiled("""
        people = [{"age": k, "cash": 1.5 * k, "knows": {k // 2, k % 3}} for k in range(20)]
        first = people[0]
        for i in range(50):
            a, b = people[i % 20], people[i * 7 % 20]
            if a["age"] in b["knows"] or a.get("bonus", 0):
                a["cash"] += b["cash"] / 2
            b["age"] += len(a) % 2 + first["age"] % 2

        shared = {"L": 1, "R": 2}
        Q = {s: {"R": 0.0, "L": s} if s % 5 else shared for s in range(20)}
        for i in range(50):
            action = max(Q[i % 20], key=Q[i % 20].get)
            Q[i % 20][action] -= sum(value for _, value in Q[i * 3 % 20].items()) / shared["L"]
    """)


def test_a_dict_that_is_also_a_namespace_is_left_to_python():
    report = run_both("""
        import types

        point = types.SimpleNamespace(x=1, y=2)
        fields = vars(point)
        for name in "xy" * 20:
            fields[name] += 1
            point.x += fields[name]
    """)
    assert report.reasons() == {Reason.ALIASING}


def test_other_keys_and_aliases_are_noticed():
    report = run_both("""
        def move(a, b):
            for i in range(20):
                a[i % 13] += b.get(i, 0.5)

        ints = dict.fromkeys(range(13), 1)
        for other in dict(ints), ints, {**ints, 2**70: 1}, {**ints, math.nan: 1}:
            move(ints, other)
            print(list(ints.values()))
        del other
    """)
    assert report.launches


def test_check_follows_keys_that_come_and_go():
    report = run_both(
        """
        d = {}
        for i in range(50):
            d[i % 7] = d.pop(i % 5, i)
        """,
        check=True,
    )
    assert report.launches


def test_a_commit_notices_another_writer():
    for change in (lambda d: d.update(a=2.0), lambda d: d.update(c=3), lambda d: d.pop("b")):
        entries = {"a": 2, "b": 1}
        unchanged, changed = Snapshot(entries).validation(), Snapshot(entries).validation()
        assert all(unchanged)
        change(entries)
        assert not all(changed)


def test_a_commit_never_calls_the_hash_of_a_key(monkeypatch):
    called = []

    def watch(frame, event, _):
        if event == "call":
            called.append(frame.f_code.co_qualname)

    def watch_attempt(commit):
        order = [(sys.setprofile, watch), (exhaust, commit.attempt), (sys.setprofile, None)]
        commit.attempt = chain(starmap(operator.call, order), commit.applied)
        pause_collector(commit)

    pause_collector = Commit.pause_collector
    monkeypatch.setattr(Commit, "pause_collector", watch_attempt)
    monkeypatch.setattr(specialization, "other_writers", lambda: Writers.SIGNAL_HANDLERS)
    report = run_both("""
        import dataclasses, enum

        Side = enum.Enum("Side", "L R")
        Point = dataclasses.make_dataclass("Point", "x", frozen=True)
        few, seen = dict.fromkeys(Side, 0), {Side.L}
        pairs = {(k, side): k for k in range(20) for side in Side}
        rows = [dict.fromkeys(Side, k) for k in range(20)]
        for i in range(30):
            side = Side.L if i < 25 else Side.R
            few[Side.L] += few[side] % 3 + 1
            pairs[i % 20, side] += pairs.pop((i - 20, Side.L), 0)
            rows[i % 20][side] += 1
            seen.add(side)
        for i in range(3):
            for row in rows:
                row[min(row, key=row.get)] += 1
        for key in pairs:
            pairs[key] += 1

        def points():
            cash = {Point(k): k for k in range(20)}
            for point in cash:
                cash[point] += 1
            return sum(cash.values())

        total = points()
    """)
    assert {("loop", 11), ("loop", 17), ("loop", 20)} <= report.regions
    assert not called


def test_guards_do_not_go_through_a_million_items(monkeypatch):
    peaks, events = [], []

    def probe(region, inputs, *arguments):
        traced = specialize(region, inputs, *arguments)
        assert isinstance(traced, specialization.Specialization)
        tracemalloc.start()
        sys.setprofile(lambda *event: events.append(None))
        holds = traced.guard(*inputs) is not None
        sys.setprofile(None)
        peaks.append(holds and tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        return tracing.FailedTrace(None, traced.guard)

    specialize = tracing.specialize
    monkeypatch.setattr(tracing, "specialize", probe)
    run_both("""
        d, text, total = dict.fromkeys(range(10**6), 1), "ACGT" * 250_000, 0
        keys, other = frozenset(d), text[:-1] + "A"
        for i in range(9):
            d[i] += (i in keys) + len(d) + (text[i] == "A") + (text == other)
        del d, keys
    """)
    assert peaks and all(0 < peak < 50_000 for peak in peaks)
    assert len(events) < 500 * len(peaks)


def test_a_key_that_a_sample_misses_is_found(monkeypatch):
    monkeypatch.setattr(loaded, "MAX_SAMPLED_KEYS", 4)
    report = run_both("""
        d, total = {k if k != 13 else 1.5: k for k in range(20)}, 0
        for i in range(40):
            total += d.get(i / 2, 0)
    """)
    assert report.launches


def test_a_dict_that_grows_is_not_unpacked_as_it_was():
    report = run_both("""
        def count(**named):
            return len(named)

        d, total = {}, 0
        for letter in "abcdefgh":
            total += count(**d)
            d[letter] = 1
    """)
    assert Reason.ALIASING in report.reasons()


def test_a_random_program():
    assert run_both(lookup_programs.program(3)).launches


@pytest.mark.parametrize("key", ["k", "(k, 0, 0)"])
def test_a_dict_whose_launches_would_hold_up_signals_is_refused(monkeypatch, key):
    monkeypatch.setattr(loaded, "MAX_WORDS", 15 if key == "k" else 50)
    report = run_both(f"""
        d, total = {{{key}: 1 for k in range(20)}}, 0
        for k in range(20):
            total += d[{key}]
    """)
    assert report.reasons() == {Reason.TOO_LARGE} and not report.launches


def test_a_slow_first_load_leaves_the_trial_long_enough_to_repay_the_next():
    chunks = ChunkSizer(1, 10**9, unit_seconds=1e-7, launch_seconds=0.5)
    chunks.limit_first_chunk(plain_unit_seconds=2e-6)
    chunks.ran(trips := chunks.next_chunk(0, None), 3.0, is_trial=True)
    assert chunks.next_chunk(0, None) == trips == 500_000


def test_chunks_do_not_dwindle_when_loading_takes_longer_than_one():
    chunks = ChunkSizer(1, 10**9, unit_seconds=1e-6, launch_seconds=0.5)
    for _ in range(20):
        chunks.ran(trips := chunks.next_chunk(0, None), 0.5 + trips * 1e-6, is_trial=False)
    assert chunks.next_chunk(0, None) == pytest.approx(500_000, rel=0.05)


@pytest.mark.parametrize("row", ["{0: k}", "[k]", "np.array([k])"])
def test_a_pure_function_may_not_read_an_item_that_changes(row):
    report = run_both(f"""
        import xla_launch

        rows = [{row} for k in range(20)]
        first, total = rows[0], 0

        @xla_launch.pure
        def peek(i):
            return float(first[0] + i)

        for i in range(40):
            rows[i % 20][0] += 1
            total += peek(i)
    """)
    assert any("that the loop changes" in refusal.detail for refusal in report.refusals)
