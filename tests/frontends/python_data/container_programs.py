"""Seeded random programs on lists, dicts, strings and objects, with aliasing among them.

Each program draws on a few families of data. Values, types and identities must all agree.
Run as a module to try a range of seeds:
`python -m tests.frontends.python_data.container_programs 0 3000`.
"""

from typing import NamedTuple

from tests.frontends import programs
from tests.frontends.differential import run_both

HELPERS = """
import enum, heapq, itertools
from collections import Counter, defaultdict, namedtuple
from dataclasses import dataclass
Pair = namedtuple("Pair", "first second")
class Phase(enum.Enum):
    SOLID, LIQUID, GAS = 1, 2, 3
@dataclass
class Point:
    x: float
    y: float = 1.0
    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)
class Thing:
    def __init__(self, mass, **others):
        self.mass, self.hits = mass, others.get("hits", 0)
class Body(Thing):
    def __init__(self, mass, v):
        super().__init__(mass)
        self.v = v
    def push(self, by):
        self.v += by
        self.hits += 1
    @property
    def energy(self):
        return self.mass * self.v[0]
def swap(items, i, j):
    items[i], items[j] = items[j], items[i]
def evens(limit):
    for k in range(limit):
        if k % 2 == 0:
            yield k
"""
STATE = "x, y, m, n, u, log, rng"


class Family(NamedTuple):
    """Templates for one kind of data. `<:` and `:>` stand for braces."""

    names: str
    setup: str
    aliases: list
    integers: list
    numbers: list
    tests: list
    statements: list
    loops: list


NUMBERS = Family(
    "xs, ys, fs",
    "xs, ys = ([*map(int, rng.integers(0, 9, {size}))] for _ in 'ab')\n"
    "fs = rng.random({size}).tolist()",
    ["ys = xs", "fs[1] = 3", "xs[2] = True", "fs[0] = np.float64(2)", "log = ys", "fs[3] = -0.0"],
    ["xs[{index}]", "ys[{index}]", "len(xs)", "max(xs)", "sum(xs[1:4])", "xs.count({whole})",
     "sorted(xs)[{index}]", "min(range(5), key=lambda k: fs[k])", "sum(k * k for k in xs if k > 2)",
     "len([k for k in ys if k > {whole}])", "sum(evens({counter} % 6))"],
    ["fs[{index}]", "sum(fs)", "min(fs)", "np.mean(fs)", "max(fs, key=lambda z: -abs(z - {real}))"],
    ["{whole} in xs", "xs == ys", "xs[:2] < ys[:2]", "any(k > 7 for k in ys)", "xs is ys"],
    ["xs[{index}] = {integer} % 50", "ys[{index}] += 1", "fs[{index}] = {number}",
     "fs[{index}] *= 0.5", "swap(xs, {index}, {index})", "xs.append({integer} % 9)",
     "xs.append({counter}); {whole} = xs.pop()", "ys.append(ys.pop(0))", "xs, ys = ys, xs",
     "ys = xs[:]", "ys = xs", "xs = [k + 1 for k in xs]", "xs[1:3] = ys[2:4]", "xs.sort()",
     "fs = sorted(fs, reverse=True)", "xs.reverse()", "ys.extend([{whole}, 2]); del ys[:2]",
     "xs = [{counter}] * 6", "heapq.heappush(xs, {integer}); {whole} = heapq.heappop(xs)",
     "log.append(xs)", "log.append(fs[:])", "xs.insert({index}, 4); xs.pop()"],
    ["for {new}, {whole} in enumerate(xs[:6]):", "for {new}, {real} in zip(range(9), fs):"],
)  # fmt: skip
GRIDS = Family(
    "grid, row",
    "grid = rng.integers(0, 9, ({size}, 6)).tolist()\nrow = [1, 2, 3, 4, 5, 6]",
    ["grid[1] = grid[0]", "row = grid[2]", "grid = [row] * 5", "grid[3].append(7)"],
    ["grid[{index}][{index}]", "row[{index}]", "len(grid[{index}])", "sum(grid[{index}])"],
    ["max(map(sum, grid)) / 2", "np.array(row).mean()"],
    ["grid[{index}] is row", "3 in grid[{index}]", "grid[{index}] == row"],
    ["grid[{index}][{index}] = {integer} % 50", "row[{index}] += 1", "row = grid[{index}]",
     "grid[{index}] = row", "grid[{index}] = row[:]", "swap(grid, {index}, {index})",
     "grid = [[{counter}] * 6 for _ in range(5)]", "grid = [each[:] for each in grid]",
     "grid[{index}].append({counter})", "log.append(grid[{index}])", "row = [{whole}] * 6"],
    ["for {new}, row in enumerate(grid):"],
)  # fmt: skip
ARRAYS = Family(
    "arrays",
    "arrays = [rng.random(3) for _ in range({size})]",
    ["arrays[1] = arrays[0]", "u = arrays[2]", "arrays = list(rng.random((6, 3)))",
     "u = arrays[0][::-1]", "arrays[4] = np.arange(3)"],
    ["arrays[{index}].argmax()"],
    ["arrays[{index}][1]", "arrays[{index}] @ u", "np.array(arrays).sum()", "sum(arrays)[0]"],
    ["arrays[{index}] is u", "arrays[{index}][0] > u[1]"],
    ["arrays[{index}] += u", "arrays[{index}] = u", "arrays[{index}] = u * 0.5",
     "u = arrays[{index}]", "arrays[{index}][2] = {number}", "swap(arrays, {index}, {index})",
     "arrays = [each + 1 for each in arrays]", "log.append(arrays[{index}])",
     "arrays.append(u.copy())", "arrays[{index}] = arrays[{index}]", "arrays = arrays[::-1]"],
    ["for {new}, u in enumerate(arrays[:7]):"],
)  # fmt: skip
OBJECTS = Family(
    "bodies, body",
    "bodies = [Body(k + 0.5, rng.random(3)) for k in range({size})]\nbody = Body(2.0, np.ones(3))",
    ["bodies[3] = bodies[0]", "body = bodies[1]", "bodies[1].v = bodies[2].v", "bodies[0].v = u",
     "bodies[2].mass = 3", "bodies[4].extra = 1"],
    ["bodies[{index}].hits", "body.hits", "sum(each.hits for each in bodies)",
     "Thing(1, hits={whole}).hits"],
    ["bodies[{index}].mass", "body.energy", "max(bodies, key=lambda b: b.energy).mass"],
    ["body is bodies[{index}]", "body.v is u", "body in bodies"],
    ["bodies[{index}].push({number})", "body.push(u)", "body = bodies[{index}]",
     "bodies[{index}].v = body.v", "body.v = body.v * 0.5", "bodies[{index}].mass = {number}",
     "u = body.v", "bodies[{index}].v = u", "body = Body({real}, u + 1)", "bodies[{index}] = body",
     "swap(bodies, {index}, {index})", "log.append(body)", "bodies.sort(key=lambda b: -b.hits)",
     "for p, q in itertools.combinations(bodies[:5], 2): p.v += q.v * 0.25; q.hits += 1"],
    ["for {new}, body in enumerate(bodies):"],
)  # fmt: skip
TABLES = Family(
    "table, cells, counts, seen",
    "table = <:k * 7 % 11: k / 2 for k in range(11):>\ncounts = Counter(range(6))\n"
    "cells = <:(i, j): i - j for i in range(5) for j in range(3):>\nseen = <:0, 3, 40:>",
    ["counts = defaultdict(int, counts)", "counts = table", "table[3] = 2", "del table[4]",
     "table[True] = 1.5"],
    ["counts[{whole} % 6]", "cells[{counter} % 5, {whole} % 3]", "len(seen)", "len(table)",
     "cells.get(({whole}, 1), 9)", "max(table, key=table.get)"],
    ["table[{integer} % 11]", "table.get({whole}, 0.25)", "sum(table.values())"],
    ["{whole} in seen", "({whole}, {counter}) in cells", "{real} in table"],
    ["table[{integer} % 11] = {number}", "table[{counter} % 11] += 1", "counts[{whole} % 8] += 1",
     "cells[{whole} % 5, {counter} % 3] = {integer}", "seen.add({integer} % 20)",
     "table[{counter} + 8] = 0.5", "table = dict(table)", "seen.discard({counter})",
     "counts = <:k: 0 for k in range(6):>", "log.append(table)"],
    ["for {new}, {real} in table.items():", "for {new}, {whole} in cells:"],
)  # fmt: skip
STATES = Family(
    "text, mode, phase, place, codes",
    "text, mode, phase, place = 'gattacaé' * 3, None, Phase.GAS, (0, 1)\n"
    "codes = <:'a': 1, 'c': 2, 'g': 3, 't': 4, 'up': 5:>",
    ["mode = 'up'", "text = 'cat a'", "place = Pair(2, 1)"],
    ["ord(text[{index}])", "codes.get(text[{counter}], 0)", "codes.get(mode, -1)", "phase.value",
     "place[{counter} % 2]", "(3, 1, 4)[{whole} % 3]"],
    ["(0.5 if mode else 2)"],
    ["text[{index}] == text[{counter}]", "mode is None", "mode == 'up'", "phase is Phase.GAS",
     "text[{counter}] in 'ac'", "place < ({whole}, 2)", "place in [(0, 1), (1, 2)]",
     "text[{counter} % 4:{counter} % 4 + 2] == 'ta'"],
    ["mode = 'up'", "mode = 'down' if {test} else None", "mode = text[{index}]",
     "phase = Phase.SOLID if {test} else Phase.LIQUID", "place = (place[1], {integer} % 4)",
     "log.append((mode, phase))", "log.append(place)", "codes[text[{counter} % 7]] += 1"],
    ["for {new}, mode in enumerate(text[:9]):"],
)  # fmt: skip
RECORDS = Family(
    "point, other, record, pair",
    "point, other, pair = Point(0.5), Point(2.0, 3.0), Pair(1, 2.5)\n"
    "record = <:'a': 1, 'b': 0.5:>",
    ["other = point", "log.append(record)", "log.append(point)"],
    ["record['a']", "pair.first", "len(record)", "len([{whole}, 1] + [2])"],
    ["point.x", "(point + other).y", "record['b']", "pair[1]", "Point(**<:'x': {real}:>).x"],
    ["point is other", "'c' in record", "point == other"],
    ["point = Point({number})", "point = point + other", "other = point", "point.x += 1",
     "point, other = other, point", "record = <:'b': {number}, 'a': {integer}:>",
     "record['a'] += 1", "record['c'] = u", "pair = Pair({integer}, {real})",
     "pair = pair._replace(first={counter})", "log.append(point)", "log.append(record)",
     "log.append(dict(record, at={counter}))", "log.append(pair)",
     "parts = [u]; parts.append(point); parts[0] *= 0.5"],
    ["for {new}, {whole} in itertools.product(range(3), (2, 5)):"],
)  # fmt: skip
ALWAYS = Family(
    "", "", [],
    ["1", "3", "{whole}", "{counter}", "({whole} + {counter})", "({whole} * 3 % 7)", "len(log)"],
    ["0.5", "{real}", "u[1]", "({real} * 0.5 + {integer})", "rng.random()", "{integer}"],
    ["{counter} % 2", "{counter} == 3", "{number} > 1", "rng.random() < 0.5"],
    ["{real} = {number}", "{whole} = {integer} % 11", "u = u + 1", "u *= 0.5", "log.append(u)",
     "u = np.ones(3)", "log.append({number})"],
    ["for {new} in range(10):"] * 3 + ["for {new} in range({counter} % 4):"],
)  # fmt: skip
FAMILIES = [NUMBERS, GRIDS, ARRAYS, OBJECTS, TABLES, STATES, RECORDS]


class Writer(programs.Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.families = self.random.sample(FAMILIES, self.random.choice([1, 1, 2, 2, 3]))

    def any_of(self, field, common_share):
        family = ALWAYS if self.rarely(common_share) else self.random.choice(self.families)
        return self.pick(*getattr(family, field))

    def size(self):
        return self.pick("5", "5", "14", "70")

    def new(self):
        return f"i{self.loops}"

    def integer(self):
        return self.any_of("integers", 0.6)

    def number(self):
        return self.any_of("numbers", 0.6)

    def test(self):
        return self.any_of("tests", 0.5)

    def simple(self):
        return self.any_of("statements", 0.25)

    def loop(self, depth):
        self.loops += 1
        name, header = self.new(), self.any_of("loops", 0.7)
        self.counters.append(name)
        body = self.block(depth, 4 if depth == 1 else 2)
        self.counters.pop()
        return self.nested(header, body)

    def program(self):
        setup = [f"rng = np.random.default_rng({self.seed})"]
        setup += ["x, y, m, n, u, log = 0, 1.5, 1, 4, rng.random(3), []"]
        setup += [self.pick(family.setup) for family in self.families]
        for family in self.families * 2:
            setup += [self.pick(*family.aliases)] * self.rarely(0.2)
        body = self.loop(1)
        if self.rarely(0.5):
            state = ", ".join([STATE, *(family.names for family in self.families)])
            body = self.nested(f"def main({state}):", f"{body}\nreturn {state}")
            body += f"\nresult = main({state})" + "\nagain = main(*result)" * self.rarely(0.2)
        return "\n".join([HELPERS, *setup, body]).replace("<:", "{").replace(":>", "}")


def program(seed):
    return Writer(seed).program()


def check(seed):
    """Whether the program's outermost code, and not only a helper, was launched."""
    report = run_both(program(seed))
    return any(line > HELPERS.count("\n") + 2 for _, line in report.regions)


if __name__ == "__main__":
    programs.main(check)
