"""Code as people write it. Each must launch, be refused nowhere, and match Python's bits."""

import pytest

from tests.frontends.differential import compiled

PROGRAMS = {
    "a stencil in place": """
        u = np.random.default_rng(0).random((8, 9))
        for step in range(30):
            u[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
            u[:, 0] = u[:, 1]
    """,
    "an array filled plane by plane": """
        f = np.random.default_rng(0).random((3, 16, 17))
        for step in range(9):
            total, g = f.sum(axis=0), np.empty_like(f)
            for q in (2, 0, -2):
                g[q] = f[q] / total + f[q - 1]
            old = g[1].copy()
            g[1] = np.roll(g[2], 1, axis=1)
            g[0, 1:] = old[:-1]
            g[2] = g[0] + g[1]
            f = g
    """,
    "a convergence loop": """
        def solve(x, tolerance=1e-9):
            change, steps = np.inf, 0
            while change > tolerance:
                new = 0.5 * (x + 2 / x)
                change, x, steps = np.abs(new - x).max(), new, steps + 1
            return x, steps
        result = solve(np.arange(1.0, 6.0))
    """,
    "two buffers that change places": """
        a, b = np.arange(8.0), np.zeros(8)
        first = a
        for _ in range(13):
            b[1:] = 0.5 * a[:-1] + 1
            a, b = b, a
    """,
    "three time levels": """
        old, now = np.zeros(5), np.arange(5.0)
        for _ in range(15):
            new = 1.5 * now - old
            old, now = now, new
    """,
    "an int that becomes a float": """
        total, count, best = 0, 0, None
        for x in np.arange(20.0):
            if x > 4:
                total += x
            if best is None or x % 7 > best:
                best = x % 7
            count += 1
    """,
    "break, continue, else and return in inner loops": """
        def find(table, wanted):
            for i in range(table.shape[0]):
                for j in range(table.shape[1]):
                    if j == i:
                        continue
                    if table[i, j] == wanted:
                        return i, j
                    if table[i, j] > wanted + 30:
                        break
                else:
                    table[i, i] = -1
            return None
        table = np.arange(144).reshape(12, 12)
        found = find(table, 100), find(table, 1000), find(table, 2000)
    """,
    "slices that vary with the index": """
        def sweep(A):
            for i in range(1, len(A)):
                A[i, :i] += A[i - 1, :i]
                A[i:, i] *= A[i, :i].max()
        A = np.arange(144.0).reshape(12, 12) / 64
        sweep(A)
    """,
    "dynamic programming": """
        def fold(n):
            table = np.zeros((n, n), np.int32)
            for i in range(n - 2, -1, -1):
                for j in range(i + 1, n):
                    table[i, j] = max(table[i, j], table[i, j - 1])
                    table[i, j] = max(table[i, j], table[i + 1, j])
                    if i < j - 1:
                        table[i, j] = max(table[i, j], table[i + 1, j - 1] + int((i + j) % 4 == 1))
                    for k in range(i + 1, j):
                        table[i, j] = max(table[i, j], table[i, k] + table[k + 1, j])
            return table
        table = fold(40)
    """,
    "appends": """
        y, times, states, peaks = np.ones(3), [], [], [0]
        for step in range(25):
            y = y * 0.5 + step
            states.append(y)
            times.append((step, step * 0.1))
            if step % 4 == 0:
                peaks.append(y[0])
            else:
                peaks.append(peaks[-1] + 1)
    """,
    "state on self": """
        from dataclasses import dataclass
        @dataclass(slots=True)
        class Clock:
            now: float = 0
        class Cells:
            decay = 0.75
            def __init__(self, clock):
                self.v, self.spikes, self.clock = np.linspace(0, 1, 6), np.zeros(6, int), clock
            @property
            def firing(self):
                return self.v > 1.5
            @staticmethod
            def drive(now):
                return now % 1
            def __call__(self):
                self.v = self.decay * self.v + self.drive(self.clock.now)
                self.spikes += self.firing
                self.v[self.firing] = 0
                self.clock.now += 0.125
        cells = Cells(Clock())
        for _ in range(40):
            cells()
    """,
    "tuples, dicts and lists of arrays": """
        from collections import namedtuple
        rates = namedtuple("Rates", "up down")(0.5, 0.25)
        fields, layers, pair = {"u": np.ones(4), "t": 0}, [np.ones(4), np.zeros(4)], (np.ones(4), 1)
        for _ in range(12):
            fields["u"] = fields["u"] * rates.up + layers[0]
            fields["t"] += 1
            for i in range(len(layers)):
                layers[i] -= rates.down * fields["u"]
            pair = (pair[0] + layers[1], pair[1] * 2)
    """,
    "closures and functions as values": """
        from functools import partial
        def integrate(f, y, steps):
            calls = 0
            def step(y, h=0.125):
                nonlocal calls
                calls += 1
                return y + h * f(y)
            for _ in range(steps):
                y = step(y)
            return y, calls
        def damped(y, *, rate):
            return -rate * y
        a = integrate(partial(damped, rate=0.5), np.ones(3), 20)
        b = integrate(lambda y: 1 - y * y, np.zeros(3), 20)
    """,
    "enumerate and zip": """
        xs, ys, out = np.arange(20.0), [0.5 * i for i in range(25)], np.zeros(21)
        for i, (x, y) in enumerate(zip(xs, ys), 1):
            out[i] = out[i - 1] + x * y
    """,
    "a progress bar": """
        import io, tqdm
        u, screen = np.ones(4), io.StringIO()
        for step in tqdm.trange(50, file=screen):
            u = u * 0.5 + step
        assert "50/50" in screen.getvalue()
        del screen
    """,
    "a long chain of transposes": """
        B = np.arange(25.0).reshape(5, 5)
        def twice(B):
            return (B.T * 0.5).T * 2
        def many(B):
            for _ in range(2):
                B = B.T * 0.5
            return twice(twice(twice(twice(twice(twice(twice(twice(twice(twice(twice(B)))))))))))
        B = many(B)
    """,
    "masks": """
        x = np.linspace(-1, 1, 9)
        for _ in range(12):
            low = x < 0.5
            x[low] = x[low] * 0.5 + 0.375
            x[x > 0.7] -= 1
    """,
    "complex numbers": """
        def escapes(c):
            z = 0j
            for n in range(30):
                z = z * z + c
                if abs(z.real) > 2:
                    break
            return n
        counts = np.zeros(20, int)
        for i in range(20):
            counts[i] = escapes(complex(i / 10 - 1, 0.5))
    """,
    "infinities on purpose": """
        with np.errstate(divide="ignore", invalid="ignore"):
            x = np.arange(5.0)
            for _ in range(12):
                x = 1 / x - x / x
    """,
    "a handler that is never needed": """
        x = np.arange(20.0)
        for i in range(20):
            try:
                x[i] = math.sqrt(x[i]) + x[i - 1]
            except ValueError:
                print("negative")
    """,
}
DRAWS = {
    "only sometimes": "x += rng.standard_normal(4)\n    if x[0] > 0: x -= rng.normal(1, 2, 4)",
    "several kinds": "x += rng.uniform(-1, 1) * rng.normal(size=4) - rng.exponential(2)",
    "nested": "for i in range(11): x[INTEGER(4)] += rng.random(2)[1] * rng.standard_exponential()",
    "until one is accepted": "while rng.random() < 0.7: x += 1",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_pattern(name):
    assert compiled(PROGRAMS[name]).launches


@pytest.mark.parametrize("name", DRAWS)
@pytest.mark.parametrize(
    ("generator", "integer"), [("default_rng", "integers"), ("RandomState", "randint")]
)
def test_draws_keep_the_stream_and_the_final_state(name, generator, integer):
    body = DRAWS[name].replace("INTEGER", f"rng.{integer}")
    source = f"rng, x = np.random.{generator}(5), np.zeros(4)\nfor _ in range(31):\n    {body}"
    assert compiled(source).launches


def test_the_legacy_functions_share_the_global_stream():
    report = compiled("""
        np.random.seed(3)
        x = np.zeros(3)
        for _ in range(15):
            x += np.random.randn(3) + np.random.rand() * np.random.random_sample(3)
        after = np.random.normal(size=2)
    """)
    assert report.launches


def test_a_chain_of_thousands_of_ops_compiles():
    steps = "    x = x * 0.5 + 1 - y\n" * 700
    assert compiled(
        f"def f(x, y):\n{steps}    return x\nx = f(np.ones(3), np.arange(3.0))"
    ).launches
