"""What a variable may hold from one iteration to the next."""

import sys
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.dispatch import tracing
from xla_launch.frontends.numpy.dispatch.check import PendingCheck
from xla_launch.frontends.numpy.dispatch.transaction.commit import Commit, exhaust
from xla_launch.runtime.policy.check import agree


def test_a_state_is_one_of_a_few_objects():
    compiled("""
        class Player:
            score = 0
        def grow(x): return x + 1
        def shrink(x): return x * 0.5
        ann, bob = Player(), Player()
        ann.score = bob.score = 0
        mover, waiter, step, state, x = ann, bob, grow, "going up", 0.0
        for i in range(40):
            x = step(x)
            mover.score += i
            if state == "going up":
                if x > 3:
                    state, step = "going down", shrink
            elif state is None:
                state, step = "going up", grow
                mover, waiter = waiter, mover
            elif x < 1:
                state = None
        """)


def test_launches_that_begin_in_different_states_share_their_code(monkeypatch):
    monkeypatch.setattr("xla_launch.frontends.numpy.rules.access.row_logs.CHUNK_ROWS", 5)
    report = compiled("""
        light, seen = "red", []
        for i in range(40):
            light = "green" if light == "red" else "amber" if light == "green" else "red"
            seen.append(i)
        """)
    assert report.launches == 8 and report.compilations == 1


def test_none_or_zero_becomes_a_tuple_or_an_array_under_a_condition():
    compiled("""
        rng = np.random.default_rng(2)
        best = total = None
        mean, whole = 0, np.zeros(2, int)
        for i in range(40):
            v = rng.normal(size=2) + whole.sum() / 9
            if v[1] > 0.5 and i > 3:
                mean, whole = mean + v / 40, v * 2
                if best is None or v[0] < best[0]:
                    best = v[0], i, v
                if total is None:
                    total = v.copy()
                else:
                    total += v
        """)


def test_an_array_is_changed_in_place_until_it_is_replaced():
    compiled("""
        u = u0 = np.ones(4)
        v = v0 = np.ones(4)
        w, w0, s = np.ones(4), np.ones(4), 0.0
        a, b = np.zeros(2), np.ones(2)
        for i in range(30):
            u *= 1.1
            v *= 1.2
            w *= 1.3
            a += b
            s += v0[0]
            if i % 7 == 5:
                u, v, w = np.ones(4), v0 / 3, w0
                a, b = b, a
            alias = u
        """)


def test_variables_keep_arrays_from_earlier_iterations():
    compiled("""
        rng = np.random.default_rng(3)
        x = start = best = second = previous = np.ones(3)
        for i in range(30):
            older, previous, x = previous, x, x + rng.normal(size=3)
            if x.sum() > best.sum():
                second, best = best, x
            if i == 29 or i == 28:
                late = previous
        """)


def test_a_view_is_cut_shorter():
    found = compiled("""
        rest = data = np.arange(30.0)
        total, heads = 0.0, []
        while len(rest) > 3:
            total += rest[0] + rest.max()
            rest[1] += 1
            heads.append(rest[:2])
            rest = rest[1:-1]
        """).variables
    assert found["rest"].base is found["data"]


def test_a_loop_that_begins_with_its_exit():
    compiled("""
        def relax(x, tolerance, most):
            r, k = x * 2, -1
            for k in range(most):
                if r.max() < tolerance:
                    break
                x, r = x + r, r * 0.5
            else:
                x = -x
            return x, k, r
        def climb(x, n):
            while n > 0:
                if x > 5:
                    return x, -n
                x, n = x + 1.5, n - 1
            return x, n
        class Counter:
            def count(self, value):
                self.n += 1
            n, position = 0, property(None, count)
        out, counter = [], Counter()
        counter.n = 0
        for i in range(30):
            out.append((relax(np.ones(2), 4 / (i + 1), i % 7), climb(i % 8 * 1.0, i % 5)))
            for counter.position in range(20):
                if counter.n % 7 == 0:
                    break
                counter.n += i
        """)


def test_a_string_comes_back_as_the_object_that_python_has():
    compiled("""
        RUN = "run"
        state, word = "new", "".join(["r", "un"])
        first, xs = word, np.arange(20.0)
        for i in range(20):
            if xs[i] > 5 and state != "run":
                state = "run"
            if xs[i] > 50 and word == "run":
                word = "run"
            xs[i] += word == state
        are_same = state is RUN, word is first
        """)


@pytest.mark.parametrize(
    ("update", "attempts"),
    [
        ("box.n += 1; box.v = 0.5 * box.v + j; d['a'] = d['a'] * 0.5", 1),
        ("box.v = np.sqrt(box.v + 1); x = np.sqrt(x)", 2),
    ],
)
def test_nested_loops_need_few_attempts(monkeypatch, update, attempts):
    spy = mock.Mock(wraps=tracing._attempt)
    monkeypatch.setattr(tracing, "_attempt", spy)
    compiled(f"""
        class Box:
            pass
        box, d, x, y = Box(), dict(a=np.ones(2)), np.ones(2), np.ones(2)
        box.n, box.v = 0, np.ones(2)
        for i in range(20):
            y = y + 1
            for j in range(20):
                for k in range(20):
                    {update}
        """)
    assert spy.call_count == attempts


def test_a_refusal_names_the_variable():
    report = run_both("nest = ()\nfor i in range(3):\n    nest = nest, i")
    assert any("`nest`" in refusal.detail for refusal in report.refusals)


def test_check_accepts_objects_and_containers():
    report = compiled(
        """
        class Point:
            def __init__(self, x): self.x = x
        x, out, counts, squares = np.ones(2), [], {0: 0, 1: 0, 2: 0}, [0] * 20
        for i in range(20):
            if i % 3 == 0:
                x = x + 1
            out.append((Point(x), {"i": i}))
            counts[i % 3] += 1
            squares[i] = i * i
        """,
        check=True,
    )
    assert len(report.variables["out"]) == 20


class Slotted:
    __slots__ = ("x",)

    def __init__(self, x):
        self.x = x


def passes_check(python, *steps):
    """Whether a commit of these steps agrees with what the function `python` then does."""
    commit, verdicts = Commit(), []
    commit.steps += steps
    check = PendingCheck(commit, sys._getframe(), verdicts.extend)
    python()
    check.compare()
    return all(agree(plain, found, True) for _, plain, found in verdicts)


ONES = np.ones(2)


@pytest.mark.parametrize(
    ("plain", "right", "wrong"),
    [
        ([ONES + 0] * 2, [ONES + 0] * 2, [ONES + 0, ONES + 0]),
        ([ONES + 0, ONES + 0], [ONES + 0, ONES + 0], [ONES + 0] * 2),
        ([SimpleNamespace(x=0.0)], [SimpleNamespace(x=0.0)], [SimpleNamespace(x=-0.0)]),
        ([Slotted(ONES)], [Slotted(ONES + 0)], [Slotted(-ONES)]),
        ([1, 1], [1, 1], [1]),
    ],
)
def test_check_finds_wrong_items_and_aliases(plain, right, wrong):
    out = []
    assert passes_check(lambda: out.extend(plain), (list.extend, out, right))
    assert not passes_check(lambda: out.extend(plain), (list.extend, out, wrong))


def test_check_looks_inside_steps_that_make_many_writes():
    table = {"a": 1, "b": 2}

    def steps(value, removed):
        return (exhaust, map(dict.pop, [table], [removed])), (
            dict.update,
            table,
            [("a", value)],
        )

    def python():
        table["a"] = 5
        table.pop("b", None)

    assert passes_check(python, *steps(5, "b"))
    assert not passes_check(python, *steps(6, "b"))
    table["c"] = 3
    assert not passes_check(python, *steps(5, "c"))
