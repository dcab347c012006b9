"""Following a refusal's advice makes the loop compile."""

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.report.reasons import advice_for

PRELUDE = "import os, xla_launch\nx = np.arange(1.0, 9.0)\n"
LOOP = "for i in range(40):\n    "
# The advice, the program, and the replacements that follow it.
CASES = [
    (
        "move the call out of the loop",
        f"{LOOP}x += os.getpid() * x[0] / 1e9",
        {"os.getpid()": "pid", LOOP: f"pid = os.getpid()\n{LOOP}"},
    ),
    (
        "`xla_launch.pure`",
        f"from statistics import fmean\n{LOOP}x += fmean(x) / 99",
        {LOOP: f"fmean = xla_launch.pure(lambda v, f=fmean: f(v))\n{LOOP}"},
    ),
    (
        "take the view inside the loop",
        f"y = x[1:]\n{LOOP}x[1:] += y * 0.5",
        {"y = x[1:]\n": "", LOOP: f"{LOOP}y = x[1:]; "},
    ),
    (
        "final shape",
        f"{LOOP}x = np.append(x, x[-1] * 0.5)",
        {
            "x = np.append(x, x[-1] * 0.5)": "x[8 + i] = x[7 + i] * 0.5",
            LOOP: f"x = np.pad(x, (0, 40))\n{LOOP}",
        },
    ),
    (
        "`np.asarray`",
        f"x = np.ma.array(x)\n{LOOP}x += x * 0.5",
        {LOOP: f"x = np.asarray(x)\n{LOOP}"},
    ),
    (
        "use a mask",
        f"{LOOP}x += x[i % 4 :: 3].sum() / 99",
        {
            "x[i % 4 :: 3]": "x[(k >= i % 4) & ((k - i % 4) % 3 == 0)]",
            LOOP: f"k = np.arange(8)\n{LOOP}",
        },
    ),
    (
        "put the `try` around the loop",
        f"{LOOP}try:\n        x += x * 0.5 + 1\n    finally:\n        done = True",
        {f"{LOOP}try:": f"try:\n    {LOOP.strip()}", "    finally:\n    ": "finally:\n"},
    ),
    (
        "write the recursion as a loop",
        f"def f(v, n):\n    return f(v / 2, n - 1) if n else v\n{LOOP}x += f(x, i)",
        {"return f(v / 2, n - 1) if n else v": "for _ in range(n): v = v / 2\n    return v + 0"},
    ),
    (
        "np.seterr(under=...) at its default",
        f"np.seterr(under='warn')\n{LOOP}x += x / 2",
        {"'warn'": "'ignore'"},
    ),
    (
        "use a float",
        f"big = 2**70\n{LOOP}x[0] = (big + i) * x[1]",
        {"2**70": "2.0**70"},
    ),
]  # fmt: skip


@pytest.mark.parametrize(("advice", "program", "edits"), CASES, ids=[x[0] for x in CASES])
def test_following_the_advice_compiles_the_loop(advice, program, edits):
    refusals = run_both(PRELUDE + program, min_cluster_size=10**6).refusals
    assert any(advice in advice_for(refusal) for refusal in refusals), refusals
    for old, new in edits.items():
        assert old in program
        program = program.replace(old, new)
    assert "loop" in {kind for kind, _ in compiled(PRELUDE + program).regions}


@pytest.mark.parametrize(
    ("statement", "advice"),
    [
        ("x[0] += len(rng.bytes(4))", "move the call out of the loop"),
        ("pair = rng.choice(['a', 'b'], 2)", "work with numbers"),
        ("text += str(i)", "append the pieces to a list"),
    ],
)
def test_advice_comes_from_the_cause_and_not_from_the_reason(statement, advice):
    setup = "rng, text = np.random.default_rng(0), ''\n"
    [refusal] = run_both(PRELUDE + setup + LOOP + statement).refusals
    assert advice_for(refusal).startswith(advice), refusal


def test_a_call_on_the_usual_path_is_not_told_to_be_in_a_rarer_branch():
    report = run_both(f"{PRELUDE}{LOOP}x += x / 4\n    if i > 1:\n        os.getpid()")
    [refusal] = report.refusals
    assert report.launches and advice_for(refusal).startswith("move the call out of the loop")
