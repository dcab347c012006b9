"""Generators inside compiled code: each is fused with the loop that consumes it."""

import pytest

from tests.frontends.differential import compiled, run_both


def test_a_loop_over_minibatches():
    compiled("""
        rng = np.random.default_rng(0)
        def batches(X, size):
            order = rng.permutation(len(X))
            for start in range(0, len(X), size):
                yield X[order[start:start + size]], start
        X, w = rng.normal(size=(40, 3)), np.zeros(3)
        for epoch in range(5):
            for rows, at in batches(X, 4):
                if at == 8:
                    continue
                w += rows[0] * at
    """)


def test_leaving_the_loop_stops_the_generator():
    compiled("""
        made = np.zeros(2)
        def pairs(n):
            yield -1, -1
            for i in range(n):
                for j in range(i):
                    made[0] += 1
                    yield i, j
                    made[1] += 1
            made[1] += 0.5
        def collatz(x):
            while True:
                yield x
                x = 3 * x + 1 if x % 2 else x // 2
        def find(n, wanted):
            for i, j in pairs(n):
                if i * j == wanted:
                    return i + j
                if i * j > 30:
                    break
            else:
                return -2
            return -3
        found, steps = [], []
        for k in range(1, 12):
            found.append(find(k, 2 * k))
            for count, x in enumerate(collatz(k), start=1):
                if x == 1:
                    break
            steps.append(count)
    """)


def test_generators_in_a_pipeline():
    compiled("""
        a, log = np.arange(12.0), []
        def counted(n):
            for i in range(n):
                log.append(i)
                yield i
            log.append(-1)
        def both(n):
            yield from counted(n)
            if n > 4:
                return
            yield from range(2)
        def scaled(items, by):
            return (x * by for x in items if x != 1)
        def work(n):
            total = 0.0
            for x in scaled(both(n), 0.5):
                total = total * 1.5 + x
            for x, y in zip(counted(n), a[:3]):
                total += x * y
            for i, x, y in zip(range(4), counted(n), a):
                total -= i * x * y
            for y, x in zip(a[:2], counted(n)):
                total += x / (y + 1)
            p, q = (total * k for k in (1, 2))
            return p - q
        for n in range(7):
            a[n] = work(n)
    """)


@pytest.mark.parametrize(
    "body",
    [
        "g = twice(k)\nfor x in g: total += x\nfor x in g: total += x",
        "g = twice(k)\nfor i in range(20):\n    for x in g: total += x",
        "g = twice(k)\nif k % 2:\n    for x in g: total += x\nfor x in g: total += x",
        "g = twice(k)\nfor x in g:\n    for y in g: total += x * y",
        "for x in guarded(k):\n    total += x\n    break",
        "for x in answered(k): total += x",
        "kept = twice(k)\ntotal += 1",
        "g = (x for x in k)\ng = total = 1",
    ],
)
def test_what_only_python_can_do_with_a_generator(body):
    indented = body.replace("\n", "\n    ")
    run_both(f"""
closed = np.zeros(1)
def twice(k):
    yield k
    yield k + 1
def guarded(k):
    try:
        yield k
    finally:
        closed[0] += 1
def answered(k):
    answer = yield k
    yield 1 if answer is None else 2
total = 0
for k in range(5):
    {indented}
""")


@pytest.mark.parametrize(
    ("items", "change"),
    [
        ("(i * x for i, x in enumerate(xs))", "xs.append(7)"),
        ("filter(None, map(abs, xs))", "xs.append(7)"),
        ("(key * 2 for key in d)", "d[2] = 3"),
        ("(x * 2 for x in d.values())", "d[2] = 3"),
    ],
)
def test_what_a_waiting_generator_goes_over_changes_its_length(items, change):
    run_both(f"""
        def work(k):
            xs, d = [k, 1], {{1: k}}
            items = {items}
            {change}
            return sum(items)
        total = 0
        for k in range(9):
            total += work(k)
    """)


def test_a_list_that_is_zipped_with_a_generator_may_grow():
    compiled("""
        def feeding(xs, n):
            for i in range(n):
                xs.append(i)
                yield i
        total, kept, fixed = 0, [1, 2], [0.5, 1.5, 2.5]
        for k in range(9):
            made = [k, 1]
            for i, x in zip(feeding(made, 5), made):
                total += i * x
            for i, x in zip(feeding(kept, k), fixed):
                total += i * x
    """)
