"""Random programs about arrays whose length varies.

`python -m tests.frontends.libraries.selections 0 500` compares that range of seeds with NumPy.
"""

import random
import sys
import traceback

from tests.frontends.differential import run_both

SETUP = """
rng = np.random.default_rng({seed})
n = {n}
x, y = rng.normal(size=(2, n)).astype({dtype})
M = np.array(rng.normal(size=(n, 3)), order={order!r})
W = rng.normal(size=(3, n))
labels, order = rng.integers(0, 3, n), rng.permutation(n)
few, most = order < n // 5, order >= n // 5
rows, column, total = np.zeros((12, n)), np.zeros(3), 0.0
alive, crowd = np.arange(n), M.copy()
"""

# Each hole is filled from the list of its name. `same` is the statement's own mask.
GRAMMAR = {
    "mask": [
        "(x > 0)", "(y < np.sin(i))", "(labels == i % 3)", "((x > -1) & (y < 1))", "(order < i)",
        "few", "most", "~most", "(np.abs(x) > 1.5)", "(M[:, 0] > 0)", "(order != i)",
    ],
    "again": ["{same}", "{same}", "({same} | (x != x))", "{same}[::-1]"],
    "index": [
        "np.flatnonzero({again})", "np.where({again})[0]", "{again}.nonzero()[0]", "order[{again}]",
        "(order - n)[{again}]", "(labels * 2 % n)[{again}]",
    ],
    "picked": [
        "x[{again}]", "y[{same}]", "y[{index}]", "M[{again}, 1]", "W[0, {again}]",
        "M[{index}, labels[{same}]]", "({picked} * {picked})", "np.tanh({picked})",
        "({picked} - 0.5)", "(M[{again}] @ column)", "(column @ W[:, {again}])",
        "M[{again}].sum(axis=1)", "{picked}[::-1].copy()", "np.sort({picked})",
        "np.cumsum({picked})", "M[{again}][:, 2]", "W[:, {again}].max(axis=0)",
        "np.where({picked} > 0, {picked}, 1.0)", "M[{again}].argmin(axis=1)",
        "np.log({picked} + 2.5)", "np.array([q * q for q in {picked}])",
        "np.abs({picked} * 1j + 1)",
        "np.linalg.norm(M[{again}] - column, axis=1)", "np.array([y[j] for j in {index}])",
        "np.square(M[:, None] - M[{again}]).sum(axis=2).min(axis=0)",
    ],
    "vector": [
        "{picked}", "{picked}", "{picked}[1:]", "{picked}[:3]", "{picked}[::2]", "x[:k]", "y[k:]",
        "x[{same}][y[{same}] > 0]", "{picked}[{picked} < 0.3]", "np.concatenate([{vector}, y])",
        "np.concatenate(({vector}, {vector}))", "np.append({vector}, 1.0)", "x[alive]",
        "M[M > np.cos(i)]", "M[np.nonzero(M < np.sin(i))]", "np.unique(labels[{same}])",
        "({picked} if i % 2 else y[:k])", "{picked}[np.argsort({picked})]", "x[:k][y[:k] > 0]",
        "np.array([q for q in y if q > x[i % n]])", "x[range(k)]", "crowd[crowd > 0]",
    ],
    "matrix": [
        "M[{again}]", "M[{index}]", "W[:, {again}].T", "M[:k]", "np.vstack([{matrix}, column])",
        "np.column_stack([{picked}, {picked}, {picked}])", "(M[{same}] - column)", "crowd",
        "(M[{same}] * {picked}[:, None])", "M[{same}][{picked} > 0]", "M[{same}][:, [2, 0, 1]]",
        "np.stack([{picked}, {picked}, {picked}], axis=1)",
    ],
    "statement": [
        "total += {vector}.sum()", "total += {vector}.sum()", "total += len({vector})",
        "v = {vector}", "A = {matrix}", "column = {matrix}.sum(axis=0) / n",
        "A = {matrix}\nif len(A): column = A.mean(axis=0)",
        "A = {matrix}\nif len(A) > 1: column = A.std(axis=0)",
        "A = {matrix}\ntotal += (A.T @ A)[0, 1]", "total += {picked} @ {picked}",
        "v = {vector}\nif v.size: total += v[0] - v[-1] + v.argmax()",
        "v = w = {picked}\nv *= 2\ntotal += w.sum()",
        "v = {picked}\nw = v[1:]\nv[v > 0] = 0\ntotal += w.sum()",
        "for item in {vector}:\n    total = total / 2 + item",
        "for row in {matrix}:\n    column = column / 2 + row",
        "x[{same}] = np.sin({picked})", "y[{again}] += np.cos({picked})", "x[{index}] = 0.25",
        "y[{index}] -= np.sin({picked})", "x[np.where({same})] = np.cos({picked})",
        "M[{same}] = np.sin(M[{again}])", "M[{again}, 2] = np.cos({picked})",
        "W[:, {same}] = np.sin({picked})", "W[:, {same}] *= -0.9", "M[{index}] = column",
        "M[np.where(M > 1)] -= 0.5", "r, c = np.nonzero(W > np.sin(i))\nW[r, c] -= 0.125",
        "rows[i] = np.concatenate([x[:k], y[k:]])", "rows[i, :k] = y[n - k:]",
        "rows[i] = np.hstack([x[{same}], y[~{same}]])", "total += M[range(n), labels].sum()",
        "M[range(n), labels] -= 0.1", "np.add.at(column, labels[{same}], {picked})",
        "alive = alive[alive != i]", "alive = alive[x[alive] < 2]", "few[i % n] = i % 2",
        "crowd += 0.05\nif i % 3 == 0: crowd = crowd[crowd[:, 0] < 1.5]",
        "crowd = np.vstack([crowd[crowd[:, 1] < 1], M[:2]])",
        "total += sum(q for q in {picked})", "column = M[{same}].sum(axis=0) / n",
        "for j in range(i % 3):\n    crowd = crowd[crowd[:, j] < 1.8]\n    crowd *= 1.01",
        "if total > 0:\n    x[{index}] = np.cos({picked})",
    ],
}  # fmt: skip
MAX_DEPTH = 3


class Filler(dict):
    """Fills each hole of a template with a random production, which has no holes once deep."""

    def __init__(self, rng, same, depth=0):
        super().__init__(same=same)
        self.rng, self.depth = rng, depth

    def __missing__(self, name):
        options = GRAMMAR[name] if self.depth < MAX_DEPTH else GRAMMAR[name][:2]
        return self.rng.choice(options).format_map(Filler(self.rng, self["same"], self.depth + 1))


def program(seed):
    rng = random.Random(seed)
    lines = ["k = i * 5 % (n + 1)"]
    for _ in range(rng.randint(2, 4)):
        lines.append(f"mask = {rng.choice(GRAMMAR['mask'])}")
        lines += Filler(rng, "mask")["statement"].splitlines()
    setup = SETUP.format(
        seed=seed,
        n=rng.choice([1, 2, 7, 20, 20, 41, 41, 300]),
        dtype=rng.choice(["float", "float", "np.float32"]),
        order=rng.choice("CCCF"),
    )
    return "\n    ".join([f"{setup}for i in range(12):", *lines])


def launches_whole(report):
    """Whether the program's outermost loop was launched."""
    return min(report.regions, key=lambda x: x[1], default=None) == ("loop", SETUP.count("\n") + 3)


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        try:
            result = run_both(program(number))
        except AssertionError:
            print(f"seed {number} differs:{program(number)}\n{traceback.format_exc(limit=0)}")
        else:
            if not launches_whole(result):
                print(f"seed {number} is refused: {[x.detail for x in result.refusals[:1]]}")
