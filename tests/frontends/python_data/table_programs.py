"""Random programs on long lists of lists, arrays and instances, with aliases among all of them.

`python -m tests.frontends.python_data.table_programs FIRST LAST` runs those with these seeds.
"""

import random
import sys
import textwrap

from tests.frontends.differential import run_both

SETUP = """
class Body:
    def __init__(self, k):
        self.n, self.v, self.trail, self.other = k, np.arange(3.0) + k, [k], None

rows = list(map(list, map(range, [3, 4, 5, 6] * 4)))
vectors = list(map(np.full, [3] * 16, map(float, range(16))))
bodies = list(map(Body, range(16)))
mixed = [1, 2.5, None, True] * 4
pairs = list(zip(range(16), vectors[::-1]))
rows[5], vectors[5], bodies[5] = rows[2], bodies[1].v, bodies[2]
row, vector, body, total, log = rows[3], vectors[2], bodies[7], 0, []
"""


class Writer:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = ["i"]

    def fill(self, *templates):
        """One of the templates, with a random expression for each name in braces."""
        return self.random.choice(templates).format_map(self)

    def __getitem__(self, name):
        return getattr(self, name)()

    def k(self):
        pick = self.random.randrange
        return f"({self.random.choice(self.counters)} * {pick(1, 9)} + {pick(16)}) % 16"

    def number(self):
        return self.fill("{k}", "{k}", "{row}[-1]", "{body}.n", "len({row})", "total % 7")

    def row(self):
        return self.fill("rows[{k}]", "rows[{k}]", "row", "{body}.trail")

    def new_row(self):
        return self.fill(
            "{row}", "[{number}]", "[{number}, 1] * ({k} % 3 + 1)", "{row}[-3:]",
            "[x + 1 for x in {row}]", "[x for x in {row} if x % 2] + [0]",
        )  # fmt: skip

    def vector(self):
        return self.fill("vectors[{k}]", "vectors[{k}]", "vector", "{body}.v", "pairs[{k}][1]")

    def new_vector(self):
        return self.fill("{vector}", "{vector} * 0.5", "np.zeros(3)", "{vector} - {vector}[::-1]")

    def body(self):
        return self.fill("bodies[{k}]", "bodies[{k}]", "body")

    def new_body(self):
        return self.fill("{body}", "Body({k})")

    def test(self):
        return self.fill(
            "{k} < 7", "{number} % 3 == 0", "{row} is {row}", "{body} is not {body}",
            "{vector}[0] > 4", "mixed[{k}]", "{body}.other is None",
        )  # fmt: skip

    def simple(self):
        return self.fill(
            "{row}[0] = {number} % 100", "{row}.append({number} % 100)", "rows[{k}] = {new_row}",
            "row = {new_row}", "{body}.trail = {new_row}", "total += {number}",
            "if len(row) > 1: total += row.pop()", "rows[{k}] = row = {new_row}",
            "{vector}[{k} % 3] += 1", "vectors[{k}] = {new_vector}", "vector = {new_vector}",
            "{body}.v = {new_vector}", "{body}.v -= {vector} * 0.25", "vector *= 0.5",
            "pairs[{k}] = ({number}, {new_vector})", "{body}.n = {number} % 50",
            "body = {new_body}", "bodies[{k}] = {new_body}", "{body}.other = {new_body}",
            "body = body.other or body", "mixed[{k}] = mixed[{k}]", "mixed[{k}] = {number} / 2",
            "log.append({row})", "log.append({vector})", "log.append({body})",
            "total += sum({row}) % 5", "{body}.extra = {k}",
        )  # fmt: skip

    def block(self, depth, size):
        return "\n".join(self.statement(depth) for _ in range(size))

    def indented(self, depth):
        return textwrap.indent(self.block(depth + 1, self.random.randint(1, 2)), "    ")

    def statement(self, depth):
        kind = self.random.random() if depth < 2 else 1
        if kind < 0.2:
            return f"if {self.test()}:\n{self.indented(depth)}"
        if kind < 0.27:
            return f"if {self.test()}:\n{self.indented(depth)}\nelse:\n{self.indented(depth)}"
        if kind < 0.37:
            header = f"for j{depth} in range({self.fill('{k} % 4', '11')}):"
            self.counters.append(f"j{depth}")
            text = f"{header}\n{self.indented(depth)}"
            self.counters.pop()
            return text
        return self.simple()


def program(seed):
    return f"{SETUP}for i in range(24):\n{textwrap.indent(Writer(seed).block(0, 5), '    ')}\n"


def is_launched_whole(report):
    return ("loop", SETUP.count("\n") + 3) in report.regions


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:3])):
        try:
            report = run_both(program(seed))
        except AssertionError as error:
            print(f"{seed} differs: {error}")
        else:
            if not is_launched_whole(report):
                print(f"{seed} is refused: {[x.detail for x in report.refusals][:1]}")
