"""Comprehensions and generator expressions that are regions of their own."""

import ast
import textwrap
import traceback

import pytest

from tests.frontends.differential import PRELUDE, compiled, run_both
from xla_launch.frontends.numpy.instrument.rewriter import instrument
from xla_launch.metrics.recorder import Recorder
from xla_launch.runtime.policy import cost_model
from xla_launch.runtime.policy.visits import RUNNING
from xla_launch.runtime.session import Session
from xla_launch.settings import Settings


@pytest.fixture(autouse=True)
def short_ones_too(monkeypatch):
    monkeypatch.setattr(cost_model, "MIN_FORCED_ITEMS", 5)


def lines_launched(report):
    """The lines of the loops that were launched, counted from the program's first."""
    return sorted(line - PRELUDE.count("\n") - 1 for kind, line in report.regions if kind == "loop")


@pytest.mark.parametrize("check", [False, True])
def test_each_kind_is_launched(check):
    report = compiled(
        """
        x, rng = "kept", np.random.default_rng(1)
        a = [(x * 0.5, x + rng.random()) for x in range(40) if x % 3]
        b = {k * 7 % 11: k * j for k in range(40) for j in range(2)}
        c = sum(np.outer(row, row) * 2 for row in rng.random((20, 2)))
        d = all(rng.random() * k < 50 for k in range(40))
        """,
        check=check,
    )
    assert lines_launched(report) == [2, 3, 4, 5]


def test_in_a_function_it_reads_locals_and_leaves_them_alone():
    report = run_both("""
        def spread(data, k):
            id(data)
            scale = 1.5
            squares = {int(k * scale) % 9 for k in range(30 + 0 * id(data))}
            best = min((abs(x - k) * scale, i) for i, x in enumerate(data, 0 * id(data)))
            return squares, best, k
        result = spread(np.arange(30.0), 7)
    """)
    assert lines_launched(report) == [4, 5]


@pytest.mark.parametrize(
    "expression",
    [
        "[rng.random() / (20 - k) for k in range(40)]",
        "sum(np.int8(k) * np.int8(rng.random() < 2) for k in range(40))",
        "sum(np.float64(rng.random() * 1e308) for k in range(40))",
        "max(complex(k, rng.random()) for k in range(40))",
        "any(rng.random() * k > 20 for k in range(40))",
        "[f() for f in list((lambda: k) or k + 1 for k in range(40))]",
        "[[*g] for g in tuple((i * k for i in range(2)) for k in range(40))]",
        "[d['key']() for d in list(dict(key=lambda: k) for k in range(40))]",
        "sum(bump(w) for k in range(40))",
        "max((k * rng.random() for k in range(40)), key=lambda x: rng.random())",
        "len({x if k % 2 else 0.5 for k, x in enumerate([math.nan] * 40)})",
    ],
)
def test_a_consumer_never_lags_behind_where_that_could_be_seen(expression):
    run_both(f"""
        import warnings
        rng, w = np.random.default_rng(1), np.zeros(2)
        def bump(w):
            w += 1
            return w
        with warnings.catch_warnings(action="error"):
            result = {expression}
    """)


def test_a_consumer_of_the_scripts_own_gets_a_real_generator():
    run_both("""
        def sum(items):
            return type(items).__name__, items.__qualname__, next(items)
        result = sum(k * 2 for k in range(40))
    """)


def test_an_iterable_is_opened_by_the_scripts_own_frame():
    run_both("""
        import warnings
        class Old:
            def __iter__(self):
                warnings.warn("old", stacklevel=2)
                return iter([1, 2])
        listed = [k * 2 for k in Old()]
        added = sum(k * 2 for k in Old())
    """)


def frames_of_failure(code):
    with pytest.raises(Exception) as caught:
        exec(code, {})
    frames = traceback.extract_tb(caught.tb)[1:]
    return repr(caught.value), [(x.filename, x.name, x.lineno, x.colno) for x in frames]


@pytest.mark.parametrize(
    "expression",
    [
        "[1 / (k - 3)\n for k in range(4)]",
        "[k + 1\n for k in 5]",
        "[k + 1\n for k in map(int, 'x')]",
        "{[k + 1]\n for k in range(3)}",
        "sum(1 / (k - 3)\n for k in range(4))",
        "[a + b\n for a, b in [(1, 2), (3,)]]",
    ],
)
def test_tracebacks_are_pythons(expression, monkeypatch):
    monkeypatch.setattr(RUNNING, "visits", [])
    tree = ast.parse(textwrap.dedent(f"import numpy\nresult = {expression}"))
    session = Session(Settings(disk_cache=False), Recorder())
    hooked = instrument(tree, "program.py", session)
    assert frames_of_failure(hooked) == frames_of_failure(compile(tree, "program.py", "exec"))
    assert not RUNNING.visits


def test_the_regions_inside_are_told_how_much_is_to_come():
    tree = ast.parse("""
import numpy
listed = [look() for _ in range(30)]
least = min(look() for _ in range(60))
keyed = min((look() for _ in range(20)), key=abs)
""")
    variables = {"look": lambda: RUNNING.visits[-1].total}
    exec(instrument(tree, "program.py", Session(Settings(disk_cache=False), Recorder())), variables)
    assert (variables["listed"], variables["least"], variables["keyed"]) == ([30] * 30, 60, 20)


def test_a_deep_recursion_is_not_timed_at_every_level():
    tree = ast.parse("""
def descend(n):
    return max(descend(n - 1) + 0 for _ in range(1)) if n else len(running.visits)
visits = descend(200)
""")
    variables = {"running": RUNNING}
    exec(instrument(tree, "program.py", Session(Settings(disk_cache=False), Recorder())), variables)
    assert 0 < variables["visits"] < 50
