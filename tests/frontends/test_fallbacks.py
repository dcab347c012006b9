"""Where compiled code hands back to Python, and what it records."""

import pytest

from tests.frontends.differential import run_both
from xla_launch.metrics.events import Reason
from xla_launch.runtime.policy import check
from xla_launch.runtime.specialized_plan import SpecializedPlan

SCALE = """
def scale(x, n):
    for _ in range(n):
        x[1:] = x[1:] * RATE + helper(x[:-1])
    return x
def helper(x):
    return x / 4
RATE = 0.5
"""


def test_a_rare_call_that_is_not_compiled_is_a_side_exit_with_a_record():
    report = run_both("""
        u = np.ones(5)
        for step in range(400):
            u = u * 0.5 + step
            if step % 50 == 49:
                hash(step + u[0])
    """)
    (refusal,) = report.refusals
    assert (refusal.reason, refusal.line, refusal.detail) == (
        Reason.UNSUPPORTED_CALL,
        8,
        "`hash` is not compiled",
    )
    assert report.regions == {("loop", 5)}
    assert report.fallbacks[Reason.SIDE_EXIT] == 2, "the later exits are foreseen"


def test_the_statements_between_foreign_calls_are_launched():
    report = run_both("""
        from zlib import crc32
        u = np.linspace(0, 1, 5)
        for step in range(6):
            w = u * 0.5 + u[::-1] * 0.25
            u = w * w - 1
            print(crc32(u))
    """)
    assert report.launches == 6 and {kind for kind, _ in report.regions} == {"statements"}


def test_a_loop_that_ends_by_break_or_by_an_error_keeps_its_state():
    report = run_both("""
        rng, x, seen = np.random.default_rng(1), np.zeros(30), []
        for i in range(99):
            x[i % 30] += rng.random()
            if i == 40:
                break
        for j in range(99):
            seen.append(rng.random())
            x[j] += 1
    """)
    assert len(report.regions) == 2 and len(report.variables["seen"]) == 31


def test_a_warning_in_the_middle_of_a_loop_is_given_once_at_its_line():
    report = run_both("""
        x = np.arange(1.0, 4.0)
        for i in range(40):
            x = x * 1e10 + 1
    """)
    assert report.launches and report.fallbacks[Reason.RUNTIME_CHECK]


def test_python_ints_grow_past_64_bits():
    report = run_both("x, n = np.zeros(3), 1\nfor i in range(70):\n    n = n * 3 + 1\n    x += i")
    assert report.launches and report.variables["n"] > 2**100


@pytest.mark.parametrize(
    ("change", "compilations"),
    [
        ("RATE = 0.25", 1),
        ("x = np.arange(20.0)", 1),
        ("RATE = np.float32(0.5)", 2),
        ("helper = np.negative", 2),
        ("helper.__code__ = (lambda x: x * 3).__code__", 2),
        ("x = x.astype(np.float32)", 2),
        ("x = np.arange(40.0)[::2]", 1),
    ],
)
def test_a_changed_input_is_never_given_the_old_result(change, compilations):
    report = run_both(
        f"{SCALE}x = np.ones(20)\na = scale(x, 12).copy()\n{change}\nb = scale(x, 12)"
    )
    assert (report.launches, report.compilations) == (2, compilations)


def test_an_int_that_changes_becomes_an_input():
    report = run_both(f"{SCALE}results = [scale(np.ones(20), n) for n in range(12, 22)]")
    assert (report.launches, report.compilations) == (10, 2)


def test_a_size_that_changes_a_little_is_padded():
    report = run_both(
        f"{SCALE}results = [scale(np.arange(n * 1.0), 12) for n in [40, 44, 37, 50, 30]]"
    )
    assert (report.launches, report.compilations) == (5, 2)


def test_inputs_that_never_settle_are_left_alone():
    report = run_both(
        "def f(x):\n    return np.rot90(x[None])[0, 0] + 1\n"
        "results = [f(np.ones(n)) for n in range(1, 60)]"
    )
    assert Reason.MEGAMORPHIC in report.reasons()


@pytest.mark.parametrize(
    ("source", "reason", "detail"),
    [
        (
            "for i in range(20):\n    x = np.append(x, i) * 2",
            Reason.UNSTABLE_TYPE,
            "changes its shape",
        ),
        ("for i in range(20):\n    x += np.getbufsize()", Reason.UNSUPPORTED_CALL, "getbufsize"),
        ("y = x[1:]\nfor i in range(20):\n    x[1:] += y * 0.5", Reason.ALIASING, "overlaps"),
        (
            "x = np.ma.array(x)\nfor i in range(20):\n    x += x * 0.5",
            Reason.UNSUPPORTED_TYPE,
            "MaskedArray",
        ),
        (
            "np.seterr(under='warn')\nfor i in range(20):\n    x += x / 2",
            Reason.ERROR_STATE,
            "underflow",
        ),
        ("for i in map(abs, [1, 2]):\n    x += x * i", Reason.UNSUPPORTED_TYPE, "map"),
        ("for i in range(20):\n    x += len({*x})", Reason.UNSUPPORTED_SYNTAX, "{*x}"),
        (
            "for i in range(40):\n    x += x[i::2].sum()",
            Reason.DATA_DEPENDENT_SHAPE,
            "is sliced at a position known only at run time",
        ),
        (
            "def f(n):\n    return f(n - 1) if n else 0\nfor i in range(20):\n    x += f(3)",
            Reason.TOO_LARGE,
            "recursive",
        ),
    ],
)
def test_a_refusal_names_its_cause(source, reason, detail):
    report = run_both(f"x = np.arange(4.0)\n{source}")
    assert any(r.reason is reason and detail in r.detail for r in report.refusals), report.refusals


def test_a_region_past_the_size_limit_is_refused(monkeypatch):
    monkeypatch.setattr("xla_launch.frontends.numpy.state.trace.MAX_STEPS", 20)
    body = "; ".join(f"x = x * 0.5 + {k}" for k in range(30))
    report = run_both(f"x = np.ones(2)\nfor _ in range(1):\n    {body}")
    assert not report.launches and report.reasons() == {Reason.TOO_LARGE}


def test_an_excluded_op_stays_on_numpy_with_clusters_around_it():
    source = "def f(A):\n    B = (A * 2 + 1) * A - 3\n    return (B @ B - 1) * A * 2 + 1\n"
    source += "result = f(np.eye(3))"
    assert run_both(source).launches == 1
    assert run_both(source, exclude_ops=("MatMul",)).launches == 2


def test_check_passes_on_right_code():
    source = f"{SCALE}x, log = scale(np.ones(9), 12), []\n"
    source += "for i in range(20):\n    x = x * 2 + 1\n    log.append(x[0])"
    assert len(run_both(source, check=True).regions) >= 2


def test_check_reports_wrong_code_and_keeps_pythons_result(monkeypatch, capsys):
    run = SpecializedPlan.__call__
    monkeypatch.setattr(SpecializedPlan, "__call__", lambda self, x: run(self, x + 1))
    with pytest.raises(AssertionError, match="CHECK_FAILED"):
        run_both("def f(x):\n    return (x * 2 + 1) * x - 3\nr = f(np.ones(3))", check=True)
    assert "check failed at program.py:3: the result differs" in capsys.readouterr().err
    assert not check.agree([1.0], [1.001]) and check.agree({"a": 1.0}, {"a": 1 + 1e-12})


def test_a_bool_array_whose_bytes_are_not_0_or_1_is_left_to_numpy():
    report = run_both(
        """
        def measure(mask, x):
            return mask.sum(), (mask * x).sum(), (~mask).sum(), (mask == (x > 2)).sum()
        x, raw = np.arange(6.0), np.array([0, 255, 1, 0, 255, 2], np.uint8)
        found = measure(raw > 0, x), measure(raw.view(bool), x)
        """
    )
    assert report.launches == 1


@pytest.mark.parametrize("attribute", ["n", "last_print_n"])
def test_a_progress_bars_count_is_never_stale(attribute):
    report = run_both(
        f"""
        import io, tqdm
        bar, a = tqdm.tqdm(range(100), file=io.StringIO(), mininterval=0, miniters=1), np.zeros(3)
        for i in bar:
            a = a * 0.5 + bar.{attribute}
        del bar
        """
    )
    assert Reason.UNSUPPORTED_TYPE in report.reasons()


@pytest.mark.parametrize(
    "exact", ["math.factorial(n)", "math.comb(2 * n, n)", "3**n", "pow(n, n)", "1 << n"]
)
def test_a_guard_computes_nothing_slow_for_a_branch_that_is_not_taken(exact):
    """For the last argument, each of these would take hours or all memory."""
    report = run_both(
        f"""
        def scaled(n, x):
            weight = math.log({exact}) if n < 12 else 0.5 * n
            return x * weight + 1
        found = [scaled(int(n), np.ones(3)) for n in "3 20 4 21 1000000000000 5".split()]
        """
    )
    assert report.launches >= 6
