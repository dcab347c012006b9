"""An array variable that a loop changes in place, and that only some iterations replace."""

import pytest

from tests.frontends.differential import compiled, run_both

START = """
w = first = np.linspace(1, 2, 6)
g = np.linspace(0.9, 1.2, 6)
"""


@pytest.mark.parametrize("limit", [0, 12, 1e99])
def test_the_first_array_keeps_what_it_held_when_it_was_replaced(limit):
    report = compiled(f"""{START}
limit = float({limit})
for i in range(40):
    w *= g
    if w.sum() > limit:
        w = np.full(6, 1 / (i + 1))
    w[0] += 0.5
""")
    assert (report.variables["w"] is report.variables["first"]) == (limit == 1e99)


def test_inner_loops_under_branches_and_a_view_as_the_first_array():
    compiled(f"""{START}
table = np.ones((2, 6))
v = table[1]
for i in range(30):
    if i % 3:
        for j in range(i % 5):
            w += g
            v *= g
            if w[0] > 9:
                w = w / 7
            elif v[5] > 3:
                v = v - 2
""")


@pytest.mark.parametrize(
    "body",
    [
        "old = w; w *= g\n    if i % 7 == 3: w = g + i",
        "w *= g\n    if i % 7 == 3: w = kept = g + i",
        "w *= g; total += first[0]\n    if i % 7 == 3: w = g + i",
        "w *= g\n    if i % 7 == 3: w = g",
        "w *= g\n    if i % 7 == 3: log.append(w); w = g + i",
        "w *= g\n    if i % 7 == 3: w = g + i; log.append(w)",
        "w *= g\n    if i % 7 == 3: w = g + i\n    if i == 12: head = w[:2]",
        "w *= g; total += 1 // (i - 15)\n    if i % 7 == 3: w = g + i",
    ],
)
def test_other_references_to_the_arrays_see_every_change(body):
    run_both(f"{START}\nlog, total = [], 0.0\nfor i in range(20):\n    {body}")
