"""Arrays and lists whose length is known only at run time."""

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.libraries import selections
from xla_launch.metrics.events import Reason

DATA = """
rng = np.random.default_rng(1)
n = 30
x, y = rng.normal(size=(2, n))
M = rng.normal(size=(n, 3))
labels = rng.integers(0, 3, n)
total = 0.0
"""


def loop(*lines, before="", trips=12):
    return "\n    ".join([f"{DATA}{before}\nfor i in range({trips}):", *lines])


def is_whole(report):
    """Whether only loops were launched, and no launch was discarded."""
    return {kind for kind, _ in report.regions} == {"loop"} and not report.fallbacks


@pytest.mark.parametrize("seed", range(6))
def test_random_programs_agree_with_numpy(seed):
    assert selections.launches_whole(run_both(selections.program(seed)))


def test_a_selection_is_indexed_multiplied_and_joined_with_no_library_call(tmp_path):
    source = loop(
        "m, k = x > np.sin(i), i + 2",
        "picked, (at,) = M[m], np.where(m)",
        "total += picked[0, 1] + picked[-1, 0] + (picked[1:] @ M[0]).sum() + y[at][::2].sum()",
        "centre = picked.mean(axis=0)",
        "both = np.concatenate([x[m], y[:k]])",
        "rows[i] = np.concatenate([x[:k], y[k:]])",
        "y[m] = np.tanh(x[np.sin(i) - x < 0])",
        "y[at] += 1",
        "M.T[:, m] *= -0.5",
        "M[range(n), labels] -= M[range(n), 2 - labels]",
        "r, c = np.nonzero(M > 0)",
        before="rows = np.zeros((12, n))",
    )
    assert is_whole(compiled(source, dump_ir=str(tmp_path)))
    (graph,) = tmp_path.glob("*/00-input.txt")
    assert "LibraryCall" not in graph.read_text()


def test_changes_to_a_selection_show_through_its_aliases_and_views():
    source = loop(
        "a = b = x[y > np.sin(i)]",
        "tail, pair = a[1:], (a, 1)",
        "a *= 2",
        "a[-1] = i",
        "np.negative(b, out=b)",
        "a.sort()",
        "for item in a:\n        total += item\n        a[-1] += 1",
    )
    assert is_whole(compiled(source))


def test_a_loop_goes_over_whichever_array_a_branch_chose():
    source = loop(
        "total += first_above(x[y > 0] if i % 2 else y[:i], i / 6)",
        before="""
def first_above(values, limit):
    for value in values:
        if value > limit:
            return value
        if value < -2:
            break
    else:
        return 0.5
    return -1.0""",
    )
    assert is_whole(compiled(source))


def test_a_library_call_or_a_draw_fills_a_mask():
    source = loop(
        "m = x > np.sin(i)",
        "y[m] = np.sort(x[m]) + np.arange(m.sum())",
        "x[m] = rng.normal(size=m.sum())",
    )
    assert is_whole(compiled(source))


@pytest.mark.parametrize(
    "line",
    [
        "total += x[x > i / 4][0]",
        "total += x[x > i / 4][[0, 1]].sum()",
        "total += x[x > 0][np.flatnonzero(y < i / 4 - 2)].sum()",
        "total += x[: n - i // 7][y > 0].sum()",
        "y[x > 0] = x[x > i // 7]",
        "y[:1] = x[: i % 3 + 1 - i % 2]",
        "y[:] = np.concatenate([x[:i], y[i + i // 7 :]])",
        "z = np.stack([x[x > 0], x[x > i // 7]])",
        "z = M[x > i / 4].mean(axis=0)",
        "z = M[x > i / 4].argmax(axis=0)",
        "z = np.log(y[np.flatnonzero(y > 1 - i / 9)])",
        "z = M[range(n + i // 7), 0]",
        "if i > 6: x[x > 0] = y[None, x > 0]",
        "if i > 6: x[x > 0] += y[None, x > 0]",
        "if i > 6: labels[x > 0] += y[x > 0]",
        "z = x[x > 0] + y[: 1 + i // 7]",
    ],
)
def test_errors_and_warnings_come_from_numpy(line):
    assert run_both(loop(line)).launches


def test_nothing_is_stored_through_padding():
    source = loop(
        "at = np.flatnonzero(x > i / 3 - 1)",
        "y[at % 4] = x[at]",
        "M[at[:, None], [0, 2]] = i",
        "np.add.at(zeros, at, -0.0)",
        before="zeros = np.full(n, -0.0)",
    )
    assert is_whole(compiled(source))


def test_a_mask_that_is_a_view_of_its_target_is_left_to_numpy():
    assert is_whole(compiled(loop("m = x > np.sin(i)", "m[m] = y[m] > 0")))
    report = run_both(loop("m = x > np.sin(i)", "m[m[::-1]] = False", trips=40))
    assert Reason.ALIASING in report.reasons()


def test_columns_of_long_selections_are_summed_in_numpys_order():
    source = loop(
        "m = T[:, 0, 0] > i / 3",
        "a, b, c = T[m].sum(axis=0), T[T[..., 0] > i / 3].sum(axis=0), Z[m].sum(axis=0)",
        "d, e, f = big[~m].mean(axis=0), (T * -0.0)[~m].sum(axis=0), T[most].sum(axis=0)",
        "total += a.sum() + b.sum() + c.sum() + d.sum()",
        before="T = rng.normal(size=(200, 2, 3))\nZ, most = T[:, 0] * (1 + 2j), T[:, 1, 1] > -1\n"
        "big = rng.integers(0, 2**60, (200, 3))",
    )
    assert is_whole(compiled(source))


def test_masks_on_later_axes_give_numpys_layouts():
    source = loop(
        "a, b = T[:, x[:4] > np.sin(i), 1:], T[1, :, y[:5] > 0]",
        "c, d = T[:, T[0] > np.sin(i)], T.T[x[:5] > 0]",
        "T[:, T[0] > 1] -= c.sum() / 100",
        before="T = rng.normal(size=(3, 4, 5))",
    )
    assert is_whole(compiled(source))


def test_an_array_shrinks_in_some_iterations_under_either_policy():
    source = loop(
        "alive = alive[alive != i * 7 % 1000] if i % 50 == 0 else alive + 0",
        "total += np.sqrt(alive[alive % 2 == 0][:5]).sum()",
        before="alive = np.arange(200)",
        trips=400,
    )
    assert is_whole(compiled(source))
    run_both(source, compile="auto")


def test_a_loop_carries_arrays_that_shrink_to_nothing():
    source = loop(
        "x += 0.25 * y**2 + 0.1",
        "if i % 2:\n        keep = x < 1.5\n        x, y, M = x[keep], y[keep], M[keep]",
        "total += (x @ M).sum()",
        before="first = x",
        trips=60,
    )
    report = compiled(source)
    assert is_whole(report) and not report.variables["x"].size


def test_an_array_that_outgrows_its_capacity_stops_the_launch():
    source = loop("x = np.concatenate([x[x > -1], y + i])", trips=10)
    report = run_both(source)
    assert report.launches and report.fallbacks[Reason.RUNTIME_CHECK]
    assert len(report.variables["x"]) > 250


def test_a_search_carries_its_frontier():
    report = compiled(f"""{DATA}
linked = rng.random((n, n)) < 0.08
def reached(start):
    seen = np.arange(n) == start
    frontier = np.flatnonzero(seen)
    while len(frontier):
        frontier = np.flatnonzero(linked[frontier].any(axis=0) & ~seen)
        seen[frontier] = True
    return seen.sum()
for i in range(n):
    total += reached(i)
""")
    assert is_whole(report)


def test_a_mask_that_no_loop_changes_is_a_list_of_indices(tmp_path):
    lines = "x[edge] = np.exp(-(y[edge] ** 2))", "total += (M[~edge] @ M[0]).sum()"
    compiled(loop(*lines, before="edge = np.arange(n) % 10 == 0"), dump_ir=str(tmp_path))
    (graph,) = tmp_path.glob("*/00-input.txt")
    ahead, body = graph.read_text().split("While(")
    assert "Compress" in ahead and "Compress" not in body and "float64[3] = Exp" in body


def test_a_mask_that_changes_after_its_use_or_between_calls_is_followed():
    source = loop(
        "for j in range(i + 10):\n        x[edge] += 1",
        "edge[i] = True",
        before="edge = np.arange(n) % 10 == 0",
    )
    assert is_whole(compiled(source))
    report = compiled(f"""{DATA}
def relax(edge):
    for j in range(20):
        x[edge] = np.cos(y[edge] + j)
relax(np.arange(n) < 2)
relax(np.arange(n) > 27)
relax(np.arange(n) < 3)
relax(np.arange(n) < 0)
relax(np.arange(n) < 20)
""")
    assert report.compilations == 2


KMEANS = f"""{DATA}
def kmeans(X, first, k):
    centres = X[first]
    for _ in range(20):
        nearest = np.linalg.norm(X[:, None] - centres, axis=2).argmin(axis=1)
        moved = np.array([
            X[nearest == j].mean(axis=0) if np.any(nearest == j) else centres[j] for j in range(k)
        ])
        if np.allclose(moved, centres):
            break
        centres = moved
    return centres, sum(((X[nearest == j] - centres[j]) ** 2).sum() for j in range(k))
"""


def test_one_executable_serves_a_range_of_cluster_counts():
    calls = "".join(f"r{k} = kmeans(M, np.arange({k}) // 2 * 3, {k})\n" for k in range(3, 9))
    report = compiled(KMEANS + calls)
    assert (report.launches, report.compilations) == (6, 2)


def test_comprehensions_of_any_length():
    source = loop(
        "total += sum(x[j] * i for j in range(i)) + np.sum([j * 0.5 for j in range(100)])",
        "z = np.array([v * 2 for v in x if v > np.sin(i) if v < 2])",
        "A = np.stack([row * i for row in M[y > np.sin(i)]])",
        "total += min(np.linalg.norm(x[y > j / 50 - 1] - i) for j in range(50))",
        "total += len([j for j in range(n) if labels[j] == i % 3]) + [v for v in x[: i + 1]][-1]",
    )
    assert is_whole(compiled(source))


@pytest.mark.parametrize(
    "lines",
    [
        ("z = np.array([M[j] for j in range(i % 4)])",),
        ("z = np.array([j for j in range(i % 4)])",),
        ("z = np.array([j if j % 2 else 0.5 for j in range(i)])",),
        ("z = np.array([1 / (j - 7) for j in range(i)])",),
        ("z = np.array([bump(y) for j in range(i + 1)])",),
        ("z = np.array([bump(last := y * j) if j % 2 else bump(last) for j in range(i + 1)])",),
        ("rows = [M[j] for j in range(i + 1)]", "M[0] += 1", "z = np.array(rows)"),
        ("rows = [M[j] for j in range(i + 1)]", "rows[0][0] = i"),
        (
            "rows = [[y for _ in range(70)] for j in range(n) if j <= i]",
            "y += 1",
            "z, rows = np.array(rows), None",
        ),
        ("z = np.stack([y * j for j in range(70)], axis=0.0)",),
    ],
)
def test_a_list_of_varying_length_keeps_its_types_and_its_aliases(lines):
    run_both(loop(*lines, before="last = x\ndef bump(a):\n    a += 1\n    return a", trips=40))


@pytest.mark.parametrize(
    ("dtype", "items"),
    [
        ("int64", "[big, 0.5]"),
        ("uint64", "[np.uint64(big), i]"),
        ("float32", "[big, 1]"),
        ("float32", "[np.int64(big), 0.5]"),
        ("complex64", "[np.int64(big), 1j]"),
        ("int64", "[(big + j, 0.5) for j in range(n) if j < 2]"),
    ],
)
def test_each_item_of_a_list_is_converted_alone(dtype, items):
    source = loop(
        "big = (2**60 + 2**36) * (i // 11) + i",
        f"rows[i] = {items}",
        before=f"rows = np.zeros((12, 2, 2), np.{dtype})",
    )
    assert run_both(source).launches


@pytest.mark.parametrize("loop", ["for start in range(0, 103, 8):", "for start in starts(103, 8):"])
def test_a_short_last_batch_stays_in_the_launch(loop):
    report = compiled(f"""
        def starts(count, size):
            yield from range(0, count, size)
        rng = np.random.default_rng(0)
        X, y, w = rng.normal(size=(103, 3)), rng.normal(size=103), np.zeros(3)
        for epoch in range(12):
            {loop}
                rows = X[start : start + 8]
                error = rows @ w - y[start : start + 8]
                w -= 0.1 * rows.T @ error / len(rows)
        """)
    assert report.launches == 1
