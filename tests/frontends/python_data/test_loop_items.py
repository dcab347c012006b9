"""What a loop that is itself the region can go over, and the code that still gets hooks."""

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.metrics.events import Reason


@pytest.mark.parametrize(
    ("target", "items"),
    [
        ("i, (x, y)", "enumerate(product(range(1, 9, 2), [0.5, 2.5, 1.0]))"),
        ("(i, x), y", "zip(itertools.combinations(range(6), 2), reversed(np.arange(20.0)))"),
        ("i, x, y", "orderings([3, 1, 4, 1], 3)"),
        ("i, x, y", "zip(itertools.count(5, -2), reversed([0.5] * 20), reversed(range(30)))"),
    ],
)
def test_iterators_of_the_standard_library(target, items):
    report = compiled(f"""
        import itertools
        from itertools import permutations as orderings, product
        total = 0.0
        for {target} in {items}:
            total = total * 0.5 + i * x - y
    """)
    assert {kind for kind, _ in report.regions} == {"loop"}


@pytest.mark.parametrize(
    "items", ["enumerate(zip(bodies, reversed(rows)))", "enumerate(zip(tuple(bodies), pairs))"]
)
def test_lists_of_objects_arrays_and_tuples(items):
    compiled(f"""
        class Body:
            def __init__(self, x):
                self.x = x
        bodies = [*map(Body, np.arange(70.0).tolist())]
        rows, pairs = [*map(np.copy, np.ones((70, 2)))], [*enumerate([0.5] * 70)]
        for i, (body, row) in {items}:
            body.x += i * row[1]
    """)


def test_pairs_of_objects():
    compiled("""
        import itertools
        class Body:
            def __init__(self, x):
                self.x = x
        bodies = [*map(Body, np.arange(15.0).tolist())]
        for a, b in itertools.combinations(bodies, 2):
            a.x += 0.25 * (b.x - bodies[3].x)
    """)


@pytest.mark.parametrize("items", ["d.items()", "zip(d, d.values())"])
def test_a_dict(items):
    compiled(f"""
        d = dict(zip(range(90, 0, -3), np.arange(30.0).tolist()))
        total = 0.0
        for key, x in {items}:
            total = total * 0.5 + key * x
            d[key] = total
    """)


def test_a_string():
    compiled("""
        total = 0
        for i, letter in enumerate("gattaca" * 20):
            total = total * 3 % 1001 + i * (letter == "a")
    """)


@pytest.mark.parametrize(
    ("setup", "items", "meddling"),
    [
        ("pairs = itertools.product(range(5), range(5))", "pairs", "next(pairs)"),
        ("d = {k: k + 1 for k in range(20)}", "d.items()", "d[i + 50] = d.pop(0, 1)"),
        ("d = {k: k + 1 for k in range(20)}", "d.items()", "d[50] = 1"),
        ("c = itertools.count(); count = lambda: c", "zip(count(), range(20))", "next(c)"),
        ("big = 10**5000", "zip(range(2), itertools.count(big))", "pass"),
        ("xs = list(range(20))", "enumerate(reversed(xs))", "xs.append(7)"),
        ("xs = list(range(20))", "enumerate(reversed(xs))", "del xs[-9:]"),
    ],
)
def test_a_loop_that_meddles_with_what_it_goes_over(setup, items, meddling):
    run_both(f"""
        import itertools
        {setup}
        total = 0.0
        for i, x in {items}:
            total = total * 0.5 + i * x
            if i == 2:
                {meddling}
    """)


def test_the_body_of_a_loop_over_a_generator_and_the_loops_inside_that():
    report = run_both("""
        def states(u):
            try:
                while True:
                    for _ in range(20):
                        u = 0.5 * (u + np.roll(u, 1))
                    yield u
            finally:
                print("closed")
        def update(w, u):
            w += u
        w = np.zeros(5)
        for k, u in zip(range(4), states(np.arange(5.0))):
            update(w, u * k)
            w *= 0.5 * k + 1
    """)
    assert report.regions == {("loop", 7), ("statements", 16)}


def test_the_body_is_a_region_only_over_a_generator_which_is_refused_once():
    report = run_both("""
        w, rows = np.zeros(3), np.ones((4, 3))
        def train(w, stream):
            id(w)
            for row in stream:
                w += 0.5 * (row - w) * row
        train(w, rows)
        for _ in range(3):
            train(w, (row for row in rows))
    """)
    assert {("loop", 7), ("statements", 8)} <= report.regions
    assert [x.line for x in report.refusals if "over a generator" in x.detail] == [7]
    assert report.fallbacks[Reason.UNSUPPORTED_TYPE] == 3


@pytest.mark.parametrize(
    ("line", "is_compiled"),
    [
        ("print(vars(args), 'n' in dir(args), eval('1', {}))", True),
        ("dir = 3", True),
        ("print(sorted(vars()))", False),
        ("print(sorted(vars(*[])))", False),
        ("print(eval('total', None))", False),
    ],
)
def test_only_a_look_at_the_frame_switches_a_function_off(line, is_compiled):
    report = run_both(f"""
        import argparse
        def main(args, total=0.0):
            {line}
            for k in range(args.n):
                total += k * 0.5
            return total
        result = main(argparse.Namespace(n=30))
    """)
    assert bool(report.launches) is is_compiled
