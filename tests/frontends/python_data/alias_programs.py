"""Random loops that pass arrays between variables and lists, with every kind of alias.

Run `python -m tests.frontends.python_data.alias_programs FIRST LAST` to compare a range of seeds.
"""

import random
import sys
import textwrap

from tests.frontends.differential import run_both

NAMES = ("a", "b", "c")
SETUP = """
X = np.arange(120.0).reshape(40, 3)
p, q = np.ones(3), np.arange(3.0)
xs, ys, k = [], [p], 0
"""
STARTS = ("p", "q", "q + 1", "np.zeros(3)", "np.full(3, 2.0)", "X[1]")


class Writer:
    """Draws the statements of one program."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        # Changing a shared array is often refused, so some programs only read theirs.
        self.write_share = self.random.choice([0, 0.1, 0.3])

    def name(self):
        return self.random.choice(NAMES)

    def condition(self):
        pick = self.random.randint
        return self.random.choice(
            [f"k % {pick(2, 5)} == {pick(0, 1)}", f"k < {pick(1, 9)}", "k > 12"]
        )

    def array(self):
        new = [f"{self.name()} * 0.5 + k", f"{self.name()}.copy()", "np.full(3, k * 1.0)"]
        old = [self.name(), self.name(), self.name(), "p", "X[k % 40]"]
        return self.random.choice(new + old)

    def item(self):
        x, y = self.name(), self.name()
        return self.random.choice([x, x, x, f"({x}, k, {y})", f"{x}[1:]", f"{x} + 1", "state"])

    def statement(self, depth):
        draw, target = self.random.random(), self.name()
        if self.random.random() < self.write_share:
            keep = self.random.choice([f"xs.append({target})", f"kept = {target}", "pass"])
            reset = f"\nif {self.condition()}:\n    {keep}\n    {target} = np.zeros(3)"
            change = self.random.choice([f"{target} += 1", f"{target}[0] = k"])
            return change + self.random.choice(["", reset])
        if depth < 2 and draw < 0.3:
            return f"if {self.condition()}:\n{self.block(depth + 1, 2)}"
        if depth < 1 and draw < 0.42:
            head = f"    if {self.condition()}: break\n" if self.random.random() < 0.3 else ""
            return f"for j in range(k % 4):\n{head}    k += 1\n{self.block(depth + 1, 3)}"
        if draw < 0.6:
            return f"{self.random.choice(['xs', 'ys'])}.append({self.item()})"
        if draw < 0.68:
            other = self.random.choice(["None", "'up'", "k", target, f"(k, {target})"])
            return f"state = {other}"
        if draw < 0.76:
            x, y = self.random.sample(NAMES, 2)
            return f"{x}, {y} = {y}, {self.random.choice([x, self.array()])}"
        return f"{target} = {self.array()}"

    def block(self, depth, most):
        lines = [self.statement(depth) for _ in range(self.random.randint(1, most))]
        return textwrap.indent("\n".join(lines), "    ")

    def program(self):
        starts = "".join(f"{name} = {self.random.choice(STARTS)}\n" for name in NAMES)
        body = "\n".join(self.block(0, 2) for _ in range(3))
        loop = f"{starts}state = kept = None\nfor i in range(14):\n    k += 1\n{body}\n"
        if self.random.random() < 0.6:
            return SETUP + loop
        after = self.random.choice(["", f"{self.name()}[1] = -1\n", f"xs.append({self.name()})\n"])
        inside = textwrap.indent(f"{loop}{after}return a, b, c, state, kept\n", "    ")
        return f"{SETUP}def run(k):\n{inside}results = run(0), run(3)\n"


def program(seed):
    return Writer(seed).program()


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        try:
            report = run_both(program(seed))
        except AssertionError as difference:
            print(seed, "DIFFERS:", difference)
        else:
            details = {x.detail for x in report.refusals if x.reason.value != "too_small"}
            print(seed, report.launches, *details)
