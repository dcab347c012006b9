"""Appending to the script's lists. `compiled` also compares which objects are one."""

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.python_data import alias_programs
from xla_launch.metrics.events import Reason

METROPOLIS = """
    rng = np.random.default_rng(1)
    theta = start = np.zeros(3)
    chain, thinned = [theta], []
    for i in range({steps}):
        proposal = theta + rng.standard_normal(3)
        if np.log(rng.uniform()) < (theta @ theta - proposal @ proposal) / 2 and i > 2:
            theta = proposal
        chain.append(theta)
        if i % 3 == 0:
            thinned.append(theta)
    """


def test_a_chain_repeats_one_object_within_and_between_launches(monkeypatch):
    monkeypatch.setattr("xla_launch.frontends.numpy.rules.access.row_logs.CHUNK_ROWS", 16)
    report = compiled(METROPOLIS.format(steps=70))
    found = report.variables
    assert report.launches > 3 and report.compilations <= 2
    assert found["chain"][3] is found["start"] and found["chain"][-1] is found["theta"]
    assert 5 < len({*map(id, found["chain"])}) < 60


def test_views_tuples_lists_and_selections_are_appended():
    compiled("""
        table, state, out = np.arange(48.0).reshape(12, 4), np.ones(4), []
        points = table * 2
        current = points[0]
        for i in range(12):
            row = table[i]
            row[0] += 1
            state = state * 1.5
            pair = [i, state]
            if i % 5 == 3:
                current, kept = points[i], pair
            out.append((row, state[:2], table[i, ::-1][None], current, np.array(i)))
            out += [pair, pair if i % 2 else None, state[state > i]]
        """)


def test_the_length_and_the_end_of_a_growing_list_are_read():
    compiled("""
        steps, gaps = [np.ones(2), np.zeros(2)], []
        while len(steps) < 30:
            steps.append(2 * steps[-1] - steps[-2] if len(steps) % 4 else steps[-1])
            if not gaps or gaps[-1] < len(steps) - 3:
                gaps.extend((len(gaps), len(steps)))
        """)


def test_an_array_is_appended_where_it_is_replaced():
    found = compiled("""
        total = first = np.zeros(2)
        episodes = []
        for i in range(30):
            total += i
            if i % 7 == 3:
                episodes.append(total)
                finished = total
                total = np.zeros(2)
        """).variables
    assert found["episodes"][0] is found["first"] and found["episodes"][-1] is found["finished"]


@pytest.mark.parametrize(
    "body",
    [
        "x = x + 1; out.append(x); x[0] = i",
        "x[0] = i; x = x + 1; out.append(x)",
        "x = x + 1\n    for j in range(20): x[0] += j; out.append(x[:1])",
        "x += 1; out.append(x)\n    if i % 3: x = x + 1",
    ],
)
def test_an_array_that_changes_after_it_is_appended_is_left_to_python(body):
    report = run_both(f"x, out = np.ones(2), []\nfor i in range(4):\n    {body}")
    assert Reason.ALIASING in report.reasons()


def test_an_exception_leaves_the_items_before_it():
    report = run_both("""
        x, out = np.ones(2), []
        for i in range(20):
            if i % 3 == 0:
                x = x + 1
            out.append(x)
            y = 10 // (i - 13)
        """)
    assert report.launches and len(report.variables["out"]) == 14


@pytest.mark.parametrize("seed", range(5))
def test_random_aliases(seed):
    assert run_both(alias_programs.program(seed)).launches
