"""Seeded random programs with library calls, selections, draws under conditions, and prints.

They have the control flow and the aliasing of `programs`, whose writer this one extends.
To try a range of seeds, run `python -m tests.frontends.libraries.library_programs 0 99`.
"""

import re

from tests.frontends import programs
from tests.frontends.differential import run_both

IMPORTS = """\
import random, sys
from scipy import linalg, ndimage, special, stats
random.seed(1)
np.random.seed(2)
"""
# The generators' states are compared through what they give next.
AFTERWARDS = "\nafter = random.random(), random.gauss(), np.random.rand(), np.random.randn()"


class Writer(programs.Writer):
    def __init__(self, seed):
        super().__init__(seed)
        self.dtype = self.random.choice(["float64"] * 5 + ["float32", "int64"])

    def number(self):
        if not self.rarely(0.3):
            return super().number()
        return self.pick(
            "np.median({view})", "np.percentile({view}, 30)", "np.nanmean({array})",
            "np.interp({real}, np.arange(5), {view})", "special.logsumexp({view})",
            "special.erf({real})", "math.lgamma(abs({real}) + 1)", "stats.norm.pdf({real}, 1, 2)",
            "np.linalg.slogdet({mat} + 30 * np.eye(5))[1]", "np.trapezoid({view})",
            "np.polyval({view}, 0.5)", "round({real}, 1)", "math.fsum({view})",
            "len({ragged})", "{ragged}.sum()", "{ragged}.sum()", "np.append({ragged}, 1)[0]",
            "np.median(np.append({ragged}, {real}))", "{draw}", "{draw}", "{draw}",
        )  # fmt: skip

    def draw(self):
        return self.pick(
            "rng.normal()", "rng.integers(5)", "rng.poisson(2.5)", "rng.binomial(9, 0.3)",
            "rng.choice({view})", "rng.choice(3, p=[0.2, 0.3, 0.5])", "rng.exponential(2)",
            "rng.integers({counter} + 1)", "rng.gamma(1 + abs({real}) % 3)", "np.random.rand()",
            "np.random.randint(0, 7)", "np.random.randn()", "np.random.poisson(3)",
            "random.random()", "random.randint(1, 6)", "random.gauss(0, 1)",
            "random.choice([1, 2, 4])", "random.uniform(-1, {real})",
            "random.sample(range(9), 2)[1]",
        )  # fmt: skip

    def ragged(self):
        """A vector whose length is known only at run time."""
        return self.pick(
            "{vec}[{mask}]", "{view}[:{counter} % 6]", "np.unique({view})", "np.where({mask})[0]",
            "np.flatnonzero({mask})", "{view}[np.nonzero({mask})]", "{mat}[{mask}].sum(axis=1)",
            "{mat}[{mask}][:, 1]", "np.concatenate([{vec}[{mask}], {view}[{counter} % 6:]])",
            "np.sort({vec}[{mask}])[::-1]", "special.expit({vec}[{mask}])",
            "{mat}[{mask}] @ {view}",
        ).join("()")  # fmt: skip

    def array(self):
        if not self.rarely(0.3):
            return super().array()
        cut = self.counter()
        return self.pick(
            "special.softmax({view})", "special.gammaln(abs({view}) + 1)", "np.gradient({view})",
            "ndimage.uniform_filter1d({view}, 3)", "np.nan_to_num({view})",
            "stats.rankdata({view})", "linalg.solve({mat} + 30 * np.eye(5), {view})",
            "np.linspace(0, {real}, 5)", "np.maximum.accumulate({view})",
            "np.median({matrix}, axis=0)", "{mat}[{mask}].sum(axis=0)",
            f"np.concatenate([{{view}}[:{cut} % 6], {{view}}[{cut} % 6:]])",
            "np.isin({view}, {view}) * 1.0", "{mat}[range(5), {view}.argsort()]",
            "rng.permutation({view})", "rng.choice({view}, 5)", "rng.normal({view}, 0.5)",
            "np.random.poisson(2, 5)", "np.r_[{view}[1:], {real}]",
        )  # fmt: skip

    def test(self):
        if self.rarely(0.25):
            return self.pick("rng.random() < 0.5", "random.random() < 0.3", "{draw} > 1")
        return super().test()

    def simple(self):
        if not self.rarely(0.3):
            return super().simple()
        vector, mask = self.vec(), self.pick("{vec} > 2", "{vec} < {vec}")
        text = self.pick(
            "print({counter}, {number})", "print({view}, {real}, sep='|', end=' ')",
            "print(f'<<{real}:.3f>> and <<{view}>>, <<{whole}!r:>4>>')",
            "print('%5.2f %s' % ({real}, {ragged}))", "sys.stdout.write(str({number}) + ';')",
            "log.append(f'<<{real}>>')", "rng.shuffle({view})",
            f"{vector}[{mask}] = np.tanh({{vec}}[{mask}])",
            f"{vector}[np.where({mask})] = {{number}}",
            f"{vector}[{mask}] += rng.integers(0, 3, ({mask}).sum())", "best = {ragged}",
            "{vec}[np.flatnonzero({mask})] += 1", "np.put({vec}, [0, 3], {number})",
        )  # fmt: skip
        return re.sub("<<(.*?)>>(?!>)", r"{\1}", text)


def program(seed):
    return IMPORTS + Writer(seed).program() + AFTERWARDS


def check(seed):
    """Whether the program's outermost code, and not only a helper, was launched."""
    report = run_both(program(seed))
    return any(line > (IMPORTS + programs.HELPERS).count("\n") + 2 for _, line in report.regions)


if __name__ == "__main__":
    programs.main(check)
