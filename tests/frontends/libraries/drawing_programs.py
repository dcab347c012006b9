"""Random loops that mix draws under random conditions.

`python -m tests.frontends.libraries.drawing_programs 0 1000` runs those of a range of seeds.
"""

import random
import sys

from tests.frontends.differential import run_both

PRELUDE = """
import random
x, k = 0.5, 3
a, m = np.arange(9.0), np.arange(12).reshape(4, 3)
p, cov = a / a.sum(), np.array([[2.0, 0.3], [0.3, 1.0]])
numbers, moves = [3, 1, 4, 1, 5, 9, 2, 6], [(0, 1), (1, 0), (0, -1)]
many = [*range(100, 140)]
"""
# `{n}` is a positive int that the loop computes, and `{y}` a positive float.
_NUMPY = """
    x = r.random(); x = r.uniform(-{y}, 2); x = r.normal(x / 2, {y}); x = r.standard_normal()
    x = r.exponential({y}); x = r.standard_exponential(); x = r.lognormal(0, 0.5)
    x = r.normal(size=3)[1]; x = r.random(7).max(); x = r.uniform(a, 9)[4]
    x = r.normal(0, 1, (2, 2))[1, 0]; x = r.exponential(size=0).size + 0.5
    k = r.choice(5); k = r.choice({n}); x = r.choice(a); x = r.choice(a, p=p); k = r.choice(9, p=p)
    k = r.choice(numbers); k = r.choice(range(4, 40, 3)); x = r.choice(a, 3)[2]
    k = r.choice([-1, 1]); k = r.choice(9, (2, 3), p=p)[1, 2]; k = r.choice(2, p=[0.25, 0.75])
    x = r.choice(a, size=20)[7]; k = r.choice(9, 4, replace=False)[3]; x = r.choice(a, 5, p=p)[0]
    x = r.choice(a[: {n}]); k = r.choice(np.flatnonzero(a >= {n})); k = r.permutation(6)[2]
    x = r.permutation(a)[3]; k = r.permutation(m)[1, 1]; r.shuffle(a); r.shuffle(a[2:7])
    r.shuffle(a[::-2]); r.shuffle(m); r.shuffle(m[:, 1]); r.shuffle(numbers)
    k = r.poisson({y}); k = r.poisson(lam=40 * {y}); k = r.poisson(a)[5]; k = r.poisson()
    k = r.binomial({n}, 0.4); k = r.binomial(900, p=1 / (1 + {y})); k = r.binomial(9, p)[8]
    x = r.beta({y}, 2); x = r.gamma({y}); x = r.gamma(2, {y}, 3)[1]; x = r.chisquare({n})
    x = r.f(3, 9); k = r.geometric(0.3); x = r.gumbel(); k = r.hypergeometric(7, 9, {n})
    x = r.laplace(scale={y}); x = r.logistic(x / 2); k = r.logseries(0.6); x = r.pareto(5)
    k = r.negative_binomial({n}, 0.5); x = r.noncentral_chisquare(2, {y}); x = r.power({y})
    x = r.noncentral_f(3, 9, 1); x = r.rayleigh(); x = r.standard_cauchy(); x = r.standard_t(7)
    x = r.standard_gamma(0.4); x = r.triangular(0, 1, 1 + {y}); x = r.vonmises(0, {y})
    x = r.wald(1, {y}); x = r.weibull(2); k = r.zipf(3); x = r.dirichlet(p + 1)[0]
    x = r.beta(a + 1, {y})[3]; k = r.binomial(m, p[:3])[2, 1]; x = r.normal(size=1500)[9]
    k = r.poisson(m.T, size=(2, 3, 4))[1, 2, 1]; x = r.standard_t(a[:1] + 3)[0]
    k = r.multinomial({n}, p)[7]; x = r.multivariate_normal(a[:2], cov)[1]
"""
_ONLY = {
    "Generator": """
        k = r.integers(6); k = r.integers(-{n}, 9); k = r.integers(1, {n}, endpoint=True)
        k = r.integers(16); k = r.integers(1); k = r.integers(2**31 + 9); k = r.integers(2**40)
        k = r.integers(0, 7, 3)[1]; k = r.integers(0, {n}, 11)[9]; k = r.integers(2**32)
        k = int(r.integers(0, 100, dtype=np.int16)); x = float(r.random(dtype=np.float32))
        k = r.permuted(m, axis=1)[2, 0]; k = r.choice(m)[1]; r.shuffle(m, axis=1)
        k = r.multivariate_hypergeometric(m[1], 2)[0]
    """,
    "RandomState": """
        k = r.randint(6); k = r.randint(-{n}, 9); k = r.randint(0, {n}); k = r.randint(16)
        k = r.randint(1); k = r.randint(2**31 + 9); k = r.randint(2**40); k = r.randint(0, 7, 3)[1]
        k = r.randint(0, {n}, size=11)[9]; x = r.rand(); x = r.randn(); x = r.randn(5)[0]
        x = r.rand(2, 3)[1, 1]; x = r.random_sample(); k = r.tomaxint(2)[0] % 9
    """,
    "Random": """
        x = r.random(); x = r.uniform(-{y}, 2); k = r.randint(1, 6); k = r.randint(-{n}, {n})
        k = r.randrange(16); k = r.randrange({n}); k = r.randrange(1); k = r.randrange(2**40)
        k = r.randrange(3, 50, 4); k = r.randrange({n}, -9, -2); k = r.randrange(2**31 + 9)
        k = r.getrandbits(7); k = r.getrandbits(32); k = r.getrandbits(45); k = r.choice(numbers)
        x = r.choice(a); k = r.choice(moves)[1]; k = r.choice(many); k = r.choice(range({n}))
        k = r.choice((-1, 1)); k = r.sample(range(30), 2)[1]; k = r.sample(numbers, 4)[3]
        k = r.sample(range(18 + {n}), 3)[2]; k = r.sample(many, 9)[8]
        k = r.sample(moves, 2, counts=[2, 1, 3])[0][0]; k = r.choices(numbers)[0]
        k = r.choices(moves, [{y}, 0, 2], k=2)[1][0]; k = r.choices(range(9), p)[0]
        k = r.choices(many, k=6)[5]; k = r.choices(moves, cum_weights=[1, 2, 4])[0][1]
        r.shuffle(a); r.shuffle(numbers); x = r.gauss(x / 2, {y}); x = r.gauss()
        x = r.normalvariate(0, {y}); x = r.expovariate({y}); x = r.lognormvariate(0, 0.5)
        x = r.triangular(0, 2, 0.5); x = r.gammavariate({y}, 2); x = r.betavariate(2, {y})
        x = r.paretovariate(5); x = r.weibullvariate(1, 2); x = r.vonmisesvariate(0, {y})
    """,
}
GENERATORS = {
    "np.random.default_rng({})": "Generator",
    "np.random.Generator(np.random.MT19937({}))": "Generator",
    "np.random.Generator(np.random.Philox({}))": "Generator",
    "np.random.Generator(np.random.PCG64DXSM({}))": "Generator",
    "np.random.RandomState({})": "RandomState",
    "np.random.RandomState(np.random.PCG64({}))": "RandomState",
    "np.random.RandomState(np.random.SFC64({}))": "RandomState",
    "random.Random({})": "Random",
}
_WEIGHTS = 5, 1, 1, 1, 4, 1, 1, 5
_HEADERS = (
    "if x > 0.5:", "if k % 2:", "if i % 7 == 3:", "if r.random() < 0.3:", "if i > 10**6:",
    "if r.random() < math.exp(-abs(x)):", "if np.log(r.random()) < x - 1:", "for j in range(2):",
    "for j in range(11):", "for j in range(k % 3):", "while r.random() < 0.4:",
)  # fmt: skip


def draws_of(api, n="(1 + k % 8)", y="(0.3 + abs(x) % 2)"):
    """Statements that each draw from the generator `r` of this class."""
    text = _ONLY[api] if api == "Random" else _NUMPY + _ONLY[api]
    parts = (part.strip() for line in text.splitlines() for part in line.split(";"))
    return [x.format(n=n, y=y) for x in parts if x]


def draw_statement(rng, api):
    return rng.choice(draws_of(api))


def _block(rng, api, depth):
    for _ in range(rng.randint(1, 3)):
        if depth < 2 and rng.random() < 0.4:
            yield (header := rng.choice(_HEADERS))
            yield from (f"    {line}" for line in _block(rng, api, depth + 1))
            if header.startswith("if") and rng.random() < 0.5:
                yield "else:"
                yield from (f"    {line}" for line in _block(rng, api, depth + 1))
            elif rng.random() < 0.2:
                yield f"    if k % 5 == 0: {'continue' if header.startswith('if') else 'break'}"
        else:
            yield draw_statement(rng, api)
            yield "total += x + k % 101"


def program(seed):
    rng = random.Random(seed)
    (made,) = rng.choices([*GENERATORS], _WEIGHTS)
    api, trips = GENERATORS[made], rng.choice([5, 200, 700])
    # A first draw may leave a normal number or half a word behind.
    first = draw_statement(rng, api)
    body = [*_block(rng, api, 0), *_block(rng, api, 0)]
    if rng.random() < 0.15:
        body.insert(0, f"total += 1 / (i - {trips // 2})")
    lines = [f"r, total = {made.format(seed)}, 0.0", first, f"for i in range({trips}):"]
    return PRELUDE + "\n".join([*lines, *(f"    {line}" for line in body)])


if __name__ == "__main__":
    for number in range(*map(int, sys.argv[1:])):
        try:
            report = run_both(program(number))
            if report.refusals or not report.launches:
                print(number, report.launches, {x.detail for x in report.refusals}, flush=True)
        except AssertionError as error:
            print(f"{number} DIFFERS: {error}\n{program(number)}", flush=True)
