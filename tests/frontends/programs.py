"""Seeded random NumPy programs: dtypes, views, aliasing, updates, loops, branches and errors.

Even seeds give the programs of this module, which are mostly control flow. Odd seeds give those of
`formulas`, which are mostly arithmetic. All results must agree to the bit.
Run as a module to try a range of seeds: `python -m tests.frontends.programs 0 10000`.
"""

import random
import sys
import textwrap

from tests.frontends import formulas
from tests.frontends.differential import run_both

N = 5
DTYPES = ["float64"] * 6 + ["int64"] * 2 + ["float32", "int32", "uint8"]
VECTORS, MATRICES, FLOATS, INTS = ["u", "v", "w"], ["A", "B"], ["x", "y"], ["m", "n"]
STATE = ", ".join([*VECTORS, *MATRICES, *FLOATS, *INTS, "best", "older", "log", "box", "rng"])
HELPERS = """
class Box:
    def __init__(self, data):
        self.data, self.level, self.count = data, 0.5, 0
    def blend(self, other, share=0.25):
        self.count += 1
        return share * self.data + (1 - share) * other
def limited(value, top=3):
    if value > top:
        return top
    return value if value > -top else -value / 2
def nudge(array, position):
    array[position] += 1
    return array
def first_above(array, level):
    for position in range(len(array)):
        if array[position] > level:
            return position
    return -1
"""


class Writer:
    def __init__(self, seed):
        self.random, self.seed, self.counters, self.loops = random.Random(seed), seed, [], 0
        self.dtype = self.random.choice(DTYPES)

    def pick(self, *choices):
        """Strings are templates whose fields name other methods."""
        text = self.random.choice(choices)
        head, *rest = text.split("{")
        return head + "".join(
            getattr(self, p.partition("}")[0])() + p.partition("}")[2] for p in rest
        )

    def rarely(self, chance=0.1):
        return self.random.random() < chance

    def vec(self):
        return self.pick(*VECTORS)

    def mat(self):
        return self.pick(*MATRICES)

    def real(self):
        return self.pick(*FLOATS)

    def whole(self):
        return self.pick(*INTS)

    def counter(self):
        return self.pick(*self.counters or ["1"])

    def index(self):
        if self.rarely(0.02):
            return self.pick("{counter} + 2", "{whole}")
        return self.pick(
            "0", "2", "-1", "{counter} % 5", "{counter} % 5", "{counter} % 4 - 2", "{whole} % 5"
        )

    def integer(self):
        return self.pick(
            "1", "3", "-2", "{whole}", "{counter}", "({whole} + {counter})", "({whole} * 3 % 7)",
            "({whole} // 2)", "int({real})", "len({vec})", "({vec} > 0).sum()", "{vec}.argmax()",
            "min({whole}, {counter})", "first_above({vec}, 1)", "({whole} & 6)", "box.count",
        )  # fmt: skip

    def number(self):
        if self.rarely(0.45):
            return self.pick(
                "0.5", "2", "-1.25", "{real}", "{real}", "{vec}[{index}]", "{mat}[{index}, {index}]"
            )
        return self.pick(
            "{integer}", "({number} + {real})", "({real} - {number})",
            "({vec}[{index}] * {number})", "({number} / 4)", "abs({number})",
            "max({real}, {number})", "{array}.max()", "limited({number})", "box.level",
            "({real} if {test} else {number})", "float({vec}[{index}])", "math.sqrt(abs({real}))",
            "rng.random()", "{mat}[{index}, :{counter} % 5 + 1].min()", "({real} / {number})",
            "{vec}[{index}]", "{real}", "math.sin({real})", "np.tanh({number})", "{view}.mean()",
            "({view} @ {view})", "{view}[:{counter} % 6].sum()", "{vec}[{mask}].sum()",
        )  # fmt: skip

    def view(self):
        return self.pick(
            "{vec}",
            "{vec}",
            "{vec}",
            "{vec}[::-1]",
            "{mat}[{index}]",
            "{mat}[:, {index}]",
            "box.data",
        )

    def array(self):
        if self.rarely(0.5):
            return self.view()
        return self.pick(
            "({array} + {view})", "({view} - {number})", "({array} * 0.5)", "({view} * {view})",
            "({view} / 2)", "np.where({mask}, {array}, {number})", "np.maximum({view}, {array})",
            "np.roll({view}, {integer})", "{view}.copy()", "{mat}.max(axis=0)",
            "np.clip({array}, 0, 4)", "box.blend({view})", "np.abs({array})",
            "{view}[[0, 2, 2, -1, 1]]", "({view} % 3)", "np.cumsum({view})", "rng.random(5)",
            "nudge({view}, {index})", "np.concatenate([{view}[3:], {view}[:3]])",
            "({view} / {view})", "np.full(5, {number})", "np.arctan({view} * 1.0)",
            "({matrix} @ {view} / 64)", "{matrix}.mean(axis=0)", "(abs({view}) ** 0.7)",
        )  # fmt: skip

    def matrix(self):
        return self.pick(
            "{mat}",
            "{mat}.T",
            "({mat} + {array})",
            "({mat}.T * 0.5)",
            "np.outer({view}, {view})",
            "{mat}.copy()",
            "({mat} - {mat}[::-1])",
            "{mat}.ravel()[::-1].reshape(5, 5)",
        )

    def mask(self):
        return self.pick("{view} > {number}", "{vec} < {vec}", "({vec} > 0) & ({vec} < 3)")

    def test(self):
        return self.pick(
            "{number} > {number}",
            "{counter} % 2",
            "{counter} == 3",
            "{real} < 1",
            "{vec}[{index}] > 1",
            "({mask}).any()",
            "{whole} > 2 and {real} > 0",
            "not 0 < {number} <= 2",
        )

    def simple(self):
        if self.rarely(0.04):
            return self.pick(
                "print({counter})",
                "assert {test}",
                "raise ValueError({whole})",
                "{vec} = {vec}[:4]",
                "{whole} = {whole} * 2**40",
                "{vec}[{index}] = np.inf",
                "{real} = None",
            )
        if self.rarely(0.1):
            return self.pick(
                "best = {vec}",
                "older = {vec}",
                "{vec}[::2][{counter} % 4:] += 1",
                "{vec}[::-1][{counter} % 6:] = {number}",
            )
        mask, vector = self.mask(), self.vec()
        return self.pick(
            "{real} = {number}", "{real} += {number}", "{whole} = {integer}", "{whole} += 1",
            "{vec} = {array}", "{vec} = {array} * 0.5 + 1", "{vec}[{index}] = {number}",
            "{vec}[{index}] += {number}", "{vec}[:] = {array}", "{vec} += {view}",
            "{vec}[1:] = {view}[:-1]", "{vec}[1:-1] -= {vec}[2:]", "{vec}[::2] = {number}",
            "{mat}[{index}, {index}] = {number}", "{mat}[{index}] = {array}",
            "{mat}[:, {index}] += {view}", "{mat} = {matrix}", "{mat}[...] = {matrix}",
            "{mat}[1:, :-1] = {mat}[:-1, 1:]", "u, v = v, u", "u, v, w = v, w, {array}",
            "x, y = y, {number}", "{vec}[{mask}] = {number}", "{vec}[:{counter} % 6] *= 2",
            f"keep = {mask}; {vector}[keep] = {{vec}}[keep] + 1", "{vec}[[1, 3, 1]] = {view}[:3]",
            "log.append({number})", "log.append(({counter}, {view}.copy()))", "log.append({vec})",
            "box.level = {number}", "box.data = {array}", "np.add({view}, {view}, out={vec})",
            "u[0], u[{index}] = u[{index}], u[0]", "w = u; u = {array}",
            "A[{counter} % 5, {counter} % 5:] = {number}", "A, B = B, A",
        )  # fmt: skip

    def block(self, depth, lines=3):
        return "\n".join(self.statement(depth) for _ in range(self.random.randint(1, lines)))

    def nested(self, header, body):
        return f"{header}\n{textwrap.indent(body, '    ')}"

    def statement(self, depth):
        if depth < 3 and self.rarely(0.15):
            return self.loop(depth + 1)
        if self.counters and self.rarely(0.06):
            return self.nested(f"if {self.test()}:", self.pick("break", "continue"))
        if depth < 3 and self.rarely(0.2):
            text = self.nested(f"if {self.test()}:", self.block(depth + 1, 2))
            return (
                text + "\n" + self.nested("else:", self.block(depth + 1, 2))
                if self.rarely(0.4)
                else text
            )
        return self.simple()

    def loop(self, depth):
        self.loops += 1
        name, count = (
            f"i{self.loops}",
            self.pick("2", "3", "10", "11", "12", "{counter} % 4" if self.counters else "7"),
        )
        header = self.pick(
            *[f"for {name} in range({count}):"] * 4,
            f"for {name} in range({count}, 0, -1):",
            f"for {name}, y in enumerate({{view}}):",
            f"{name} = 0\nwhile {name} < {count}:",
            f"{name} = 0\nwhile {name} < 9 and ({{test}}):",
        )
        self.counters.append(name)
        body = f"{name} += 1\n" * ("while" in header) + self.block(depth, 4 if depth == 1 else 2)
        self.counters.pop()
        text = self.nested(header, body)
        return text + "\n" + self.nested("else:", self.simple()) if self.rarely(0.05) else text

    def fresh(self, shape):
        dtype = self.pick(*DTYPES) if self.rarely(0.08) else self.dtype
        return f"(rng.integers(1, 24, {shape}) / 4).astype('{dtype}')"

    def program(self):
        setup = [f"rng = np.random.default_rng({self.seed})", "x, y, m, n, log = 0, 1.5, 1, 4, []"]
        setup += [f"{name} = {self.fresh(N)}" for name in VECTORS]
        setup += [
            f"{name} = {self.fresh((N, N))}{self.pick('', '', '', '.T')}" for name in MATRICES
        ]
        setup += ["best = older = None", f"box = Box({self.fresh(N)})"]
        if self.rarely(0.2):
            setup.append(
                self.pick(
                    "v = u", "w = A[1]", "B = A.T", "box.data = u", "v = u[::-1]", "kept = u, A"
                )
            )
        body = self.loop(1)
        if self.rarely(0.6):
            body = "\n".join(
                [*[self.simple()] * self.rarely(0.5), body, *[self.simple()] * self.rarely(0.5)]
            )
            body = self.nested(
                f"def main({STATE}):", f"{body}\nreturn {self.pick(STATE, 'x, u', 'None')}"
            )
            body += f"\nresult = main({STATE})" + f"\nagain = main({STATE})" * self.rarely(0.2)
        return "\n".join([HELPERS, *setup, body])


def program(seed):
    return (formulas.Writer if seed % 2 else Writer)(seed).program()


def check(seed):
    """Whether the program's outermost code, and not only a helper, was launched."""
    helpers = formulas.INPUTS if seed % 2 else HELPERS
    report = run_both(program(seed))
    return any(line > helpers.count("\n") + 2 for _, line in report.regions)


def main(check):
    """Check the range of seeds that the command line gives."""
    import jax

    jax.devices()  # Now this process compiles, so no server hides an abort of XLA.
    seeds, launched, failed = range(*map(int, sys.argv[1:])), 0, []
    for seed in seeds:
        try:
            launched += check(seed)
        except AssertionError as error:
            failed.append(seed)
            print(f"seed {seed}: {str(error).strip()[:300]}", flush=True)
    print(f"{len(seeds)} programs, {launched} launched, {len(failed)} differ")
    sys.exit(bool(failed))


if __name__ == "__main__":
    main(check)
