"""A library call sees copies and gives copies. Where the script could tell, Python makes it."""

import tracemalloc

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.libraries.test_library_calls import program, stays_in_python

DECLARE = "from collections import deque\nfrom xla_launch import pure\n"
HELD = "something else holds"


@pytest.mark.parametrize(
    ("before", "body", "detail"),
    [
        ("rows = [[3.0, 1.0], [2.0]]", "y = sorted(rows)", "is sorted by"),
        ("", "a, b = [s, 1.0], [0.5]\ny = sorted((a, b))", "is sorted by"),
        ("D = sparse.dia_array((data[:1], [0]), shape=(12, 12))", "y = D.diagonal()", HELD),
        ("f = pure(lambda k: data[k])", "y = f(i)\ny += s", HELD),
        ("f = pure(lambda k: (k, grid))", "y = f(i)", HELD),
        ("table = [[1.0], [2.0]]\nf = pure(lambda k: table[k % 2])", "y = f(i)", HELD),
        ("f = pure(lambda v: ([v],) * 2)", "y = f(s)", HELD),
    ],
)
def test_a_result_that_is_not_new_is_left_to_python(before, body, detail):
    stays_in_python(program(body, DECLARE + before), detail)


def test_a_result_that_is_only_sometimes_held_elsewhere_stops_the_launch():
    before = DECLARE + "f = pure(lambda v: grid if v == data[5, 1] else grid * v)"
    assert run_both(program("y = f(s)\ny[0] += 1", before)).launches


def test_views_of_one_new_array_are_new():
    compiled(program("y = f(x)", DECLARE + "f = pure(lambda v: tuple(np.outer(v[:2], v)))"))


GETTER = "class C:\n    {}\n    def __call__(self, v): return v * self.k\nc = C()\nc.k = 1.0\n"


@pytest.mark.parametrize(
    ("before", "change"),
    [
        ("h = lambda v: v * grid\nf = pure(lambda v: h(v))", "grid[0] = s"),
        ("k = 1.0\nh = lambda v: v * k\nf = pure(lambda v: h(v))", "k = s"),
        ("f = pure(lambda v, k=grid: v * k)", "grid[0] = s"),
        ("f = pure((lambda k: lambda v: v * k)(grid))", "grid[0] = s"),
        ("import functools\nf = pure(functools.partial(np.multiply, grid))", "grid[0] = s"),
        ("q = deque([grid])\nf = pure(lambda v: v * q[0])", "grid[0] = s"),
        ("f = pure(grid.__mul__)", "grid[0] = s"),
        (GETTER.format("pass") + "f = pure(c)", "c.k = s"),
        (GETTER.format("__slots__ = ['k']") + "f = pure(c.__call__)", "c.k = s"),
    ],
)  # fmt: skip
def test_nothing_that_a_declared_function_reaches_may_change(before, change):
    source = program(f"{change}\ny = f(x)", DECLARE + before) + "f = q = None"
    stays_in_python(source, "the loop changes")


@pytest.mark.parametrize(
    "body",
    [
        "f = np.poly1d(c)\nc[0] = s\ny = f(s)",
        "c[0] = s\nf = np.poly1d(c)\ny = f(s)",
        "c[0] = s\nf = stats.binom(c, 0.5)\ny = f.pmf(1)",
    ],
)
def test_an_object_is_not_made_of_a_list_that_changes(body):
    stays_in_python(
        program(body, "c = [1.0, 1.0, 2.0]") + "z, f = repr(vars(f).keys()), 0", "changes"
    )


def test_a_sparse_matrix_is_not_changed_by_a_trial():
    body = "y = sparse.csgraph.laplacian(A, copy=False) @ x[:4]"
    stays_in_python(program(body, "A = sparse.csr_array(S)") + "A = A.toarray()", "`copy`")


@pytest.mark.parametrize(
    ("before", "body"),
    [
        ("p = np.full(4, 1 << 30)", "p[:] = i % 4\ny = linalg.lu_solve((M, p), x[:4])"),
        (
            "starts = np.arange(13)",
            "columns = np.searchsorted([2.0], x)\n"
            "y = sparse.csr_array((x, columns, starts), shape=(12, 1)).toarray()",
        ),
    ],
)
def test_no_trial_is_made_on_indices_that_the_script_never_passes(before, body):
    stays_in_python(program(body, before), "indices that the loop computes")


def test_no_trial_is_made_on_a_huge_int_under_a_branch():
    before = DECLARE + "calls = []\nf = pure(lambda n, s: calls.append(n) or s)"
    report = run_both(program("if s > 2:\n    y = f(10**9, s)", before))
    assert report.launches
    assert not report.variables["calls"]


def test_a_declared_function_sees_the_scripts_context_variables():
    before = """
        import decimal
        from xla_launch import pure
        outer = decimal.getcontext()
        decimal.setcontext(decimal.Context(prec=3))
        f = pure(lambda v: float(decimal.Decimal(v).sqrt()))
    """
    compiled(program("y = f(s)", before) + "outer = decimal.setcontext(outer)")


@pytest.mark.parametrize("flag", ["W", "O"])
def test_require_returns_an_array_that_meets_its_demands(flag):
    stays_in_python(program(f"y = np.require(x, requirements='{flag}')\ny[0] = 1"), "require")


def test_no_trial_makes_a_huge_range_of_a_made_up_end():
    assert run_both(program("y = np.arange(0, s, 0.1).sum()")).launches
    tracemalloc.start()
    try:
        run_both(program("y = np.arange(0, s * 1e-6, 1e-8).sum()"))
        assert tracemalloc.get_traced_memory()[1] < 100 << 20
    finally:
        tracemalloc.stop()
