"""The functions that give views of their argument, and loops over an array's indices."""

import numpy as np
import pytest

from tests.frontends.differential import compiled, run_both

INPUTS = """
from numpy.lib.stride_tricks import sliding_window_view as windows
rng = np.random.default_rng(3)
v, A, B = rng.normal(size=9), rng.normal(size=(4, 6)), rng.normal(size=(3, 4, 6))
F, Z = np.asfortranarray(A), A + 1j
"""
VIEWS = """
np.split(v, 3); np.split(A, [1, 1, 5, 9], axis=1); np.array_split(v[::-1], 4); np.hsplit(F, 2)
np.vsplit(A[:, ::2], [3]); np.dsplit(B, 3); np.unstack(B, axis=-2); np.atleast_1d(v, x)
np.atleast_2d(A[i]); np.atleast_2d(x); np.atleast_3d(F, v); np.ascontiguousarray(A)
np.ascontiguousarray(F); np.ascontiguousarray(x); np.asfortranarray(A.T); np.asfortranarray(B)
np.require(F, float, ["C", "A"]); np.require(A, np.float32, "F"); np.rot90(A)
np.rot90(F, 0); np.rollaxis(B, 2, 1); np.permute_dims(B, (1, 0, 2)); np.matrix_transpose(B)
np.rot90(B, 3, (2, 0)); Z.real.mT; np.broadcast_to(x, 3)
np.linalg.matrix_transpose(F); np.diagonal(A, -1); np.linalg.diagonal(B); B.diagonal(1, 2, 0)
np.diagonal(A[::-1]); np.diagonal(A, 7); np.diag(Z.imag); np.broadcast_to(A[i], (2, 3, 6))
np.broadcast_to(A, A.shape); np.broadcast_to(A[:, i, None], (4, 5))[1:, ::2].T
np.broadcast_arrays(A, F); np.ix_(v, A[i]); windows(v, 3); windows(F, (2, 3))[::2, 1]
windows(B[i], 4, axis=1).reshape(-1)
"""
VIEWS = [call.strip() for line in VIEWS.splitlines() for call in line.split(";") if call]


def test_views_have_numpys_layout_flags_and_aliases():
    kept = "".join(f"    r{i} = {call}\n" for i, call in enumerate(VIEWS))
    compiled(f"{INPUTS}for i in range(3):\n    x = i / 7\n{kept}    A += x\n")


def test_views_show_later_changes_to_their_base():
    made = "".join(f"    r{i} = {call}\n" for i, call in enumerate(VIEWS))
    read = "".join(
        f"    r{i} = [y * 1 for y in (r{i} if isinstance(r{i}, (list, tuple)) else [r{i}])]\n"
        for i in range(len(VIEWS))
    )
    changes = "    A += x; v *= 0.5; B[i] = 1; F -= 1; Z *= 2\n"
    compiled(f"{INPUTS}for i in range(3):\n    x = i / 7\n{made}{changes}{read}")


def test_writes_go_through_and_sums_follow_the_strides():
    compiled(f"""{INPUTS}
for i in range(4):
    head, tail = np.split(v, [4])
    head += tail[1:]
    np.rot90(A)[i] *= 2
    np.ascontiguousarray(A)[0] += 1
    np.ascontiguousarray(F)[0] += 1
    np.atleast_2d(v)[0, i] = 3
    A[np.ix_([0, 2], [1, i])] -= 1
    sums = windows(v, 4).mean(axis=1), windows(v, 3) @ v[:3], np.broadcast_to(v, (30, 9)).sum()
    y, z = np.broadcast_arrays(A[:, :1], v)
    product, y, z = y * z, None, None
""")


@pytest.mark.parametrize("view", ["A.diagonal()", "np.broadcast_to(v, (2, 9))[0]", "windows(v, 2)"])
def test_a_write_to_a_read_only_view_raises(view):
    report = run_both(f"""{INPUTS}
for i in range(6):
    v += 1
    if i == 4:
        {view}[0] = 1
""")
    assert report.launches


def test_random_views_agree_with_numpy():
    rng, lines = np.random.default_rng(0), []
    for i in range(24):
        steps = ", ".join(f"::{rng.choice([1, -1, 2, -2])}" for _ in range(3))
        a, b, _ = order = rng.permutation(3).tolist()
        base, k = f"B[{steps}].transpose({order})", rng.integers(-2, 3)
        call = [
            f"np.rot90({base}, {k}, ({a}, {b}))",
            f"{base}.diagonal({k}, {a}, {b})",
            f"np.array_split({base}, 3, {a})[{k}]",
            f"windows({base}, 2, {a})",
        ][i % 4]
        lines.append(f"    r{i} = {call}; s{i} = r{i} * 2\n")
    compiled(f"{INPUTS}for i in range(3):\n    B += i\n{''.join(lines)}")


@pytest.mark.parametrize(
    "header",
    [
        "for i, j in np.ndindex(A.shape):\n    x = A[i, j]",
        "for (i, j), x in np.ndenumerate(F[::-1]):",
        "for (i, j), x in np.ndenumerate(A):",
    ],
)
def test_a_loop_over_indices_is_launched(header):
    report = compiled(
        f"{INPUTS}total = 0.0\n{header}\n    total += x * i\n    A[i - 3, j] += total"
    )
    assert ("loop", 9) in report.regions


def test_inner_loops_over_indices():
    compiled(f"""{INPUTS}
for step in range(3):
    for index in np.ndindex(3, 4, 6):
        B[index] += index[0] - index[2]
    for (i, j), x in np.ndenumerate(A):
        A[i - 3, j] += x / 9
    pairs = list(np.ndindex(2, 1)), list(np.ndindex(())), list(np.ndindex(2, 0))
""")


@pytest.mark.parametrize("iterator", ["np.ndindex(9, 8)", "np.ndenumerate(np.ones((9, 8)))"])
def test_an_iterator_of_indices_is_left_where_python_leaves_it(iterator):
    report = run_both(
        f"""
v, items, seen = np.zeros(3), {iterator}, []
for item in items:
    v = v * 0.5 + 1
    seen.append(v[0])
    if len(seen) == 0 or v[0] > 1.9999:
        break
rest, items = list(items), {iterator}
for count, item in zip(range(3), items):
    pass
for item in items:
    v += 1
items = {iterator}
for item in items:
    v += 1
    if v[0] % 16 < 1:
        seen.append(next(items, None))
del items
""".replace("len(seen) == 0 or ", "")
    )
    assert report.launches


def test_a_vector_of_varying_length_is_reshaped():
    compiled(f"""{INPUTS}
def step(i):
    picked = v[v > i - 2]
    column, row, flat = picked.reshape(-1, 1), v[:i].reshape(1, -1), picked.ravel()
    flat += 1
    return (column * 2).sum() + row.sum() + A[A[:, 0] > i - 2].flatten().sum()
total = 0.0
for i in range(8):
    total += step(i)
""")
