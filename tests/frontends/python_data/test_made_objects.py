"""The dicts, lists and instances that a compiled loop makes, compared with Python's own."""

import pytest

from tests.frontends.differential import compiled, run_both
from tests.frontends.python_data.object_programs import program

VECTOR = """
    class Vec:
        __slots__ = ("x", "y")
        def __init__(self, x=0.0, y=0.0):
            self.x, self.y = x, y
        def __add__(self, other):
            if not isinstance(other, Vec):
                return NotImplemented
            return type(self)(self.x + other.x, self.y + other.y)
        def __sub__(self, other):
            return self + -other
        def __neg__(self):
            return self.__class__(-self.x, -self.y)
        def __mul__(self, k):
            return Vec(self.x * k, self.y * k)
        __rmul__ = __mul__
        def __iadd__(self, other):
            self.x += other.x
            self.y += other.y
            return self
        def __abs__(self):
            return math.sqrt(self.x * self.x + self.y * self.y)
        def __eq__(self, other):
            return self.x == other.x and self.y == other.y
        def __lt__(self, other):
            return abs(self) < abs(other)
"""

COMPILED = {
    "operators": VECTOR
    + """
    p, v, w, near = Vec(1.0, 0.0), Vec(0.0, 1.0), np.linspace(0.01, 0.02, 30), 0
    for i in range(30):
        pull = -p * (1 / abs(p) ** 3)
        v += w[i] * pull
        p = p + 0.01 * v
        if p > v or p - v != pull:
            near += 1
    """,
    "dicts": """
    def options(scale=1.0, **rest):
        rest.setdefault("shift", 0.5)
        return dict(rest, scale=scale)
    total, x, base = 0.0, np.linspace(-1, 1, 20), {"a": 1.0, 2: 3}
    for i in range(20):
        d = {"b": x[i], **base, (1, 2): None}
        alias = d
        if x[i] > 0:
            alias["b"] *= 2
            d["new"] = i
        squares = {k: k * x[i] for k in range(3)}
        squares[i % 3] += d.get("new", -1) + len(d) + ("new" in d)
        made = options(scale=x[i], more=i) | {"z": 1}
        made.update(z=made.pop("more"), last=True)
        del made["shift"]
        for key, value in made.items():
            made[key] = value + squares[1]
        total += sum(made.values()) + d["b"] + options(**made)["scale"]
        empty = {}
    """,
    "lists": """
    weights = [np.eye(3)[:, :2].copy(), np.ones((2, 4)), np.ones((4, 1))]
    x, total = np.linspace(0, 1, 3), 0.0
    for i in range(12):
        layers = [x * i]
        for k in range(len(weights)):
            layers.append(np.tanh(layers[-1] @ weights[k]))
        sizes = [None] * 3
        same = sizes
        for k in reversed(range(3)):
            same[k] = (layers[k].sum(), k)
        mixed = []
        mixed.extend(sizes)
        mixed += [i, "text"]
        mixed.insert(1, mixed.pop())
        del mixed[0]
        if i % 2:
            mixed[1] = (0.5, -1)
        mixed.reverse()
        first, *rest = 1.0, 2.0, total
        rest.append(i)
        total += mixed[2][0] + len(mixed + rest) + np.array(rest).mean() + np.median(rest)
    """,
    "dataclasses": """
    import dataclasses
    from dataclasses import InitVar, dataclass, field
    from types import SimpleNamespace
    @dataclass
    class Base:
        x: float
        scale: InitVar[float] = 2.0
        notes: dict = field(default_factory=dict)
        def __post_init__(self, scale):
            self.notes["scaled"] = self.x * scale
    @dataclass(frozen=True, slots=True)
    class Frozen:
        a: float
        b: int = field(default=3, kw_only=True)
        c: float = field(default=0.25, init=False)
    @dataclass(frozen=True)
    class Pair:
        left: float
        right: float = 1.0
    total = 0.0
    for i in range(15):
        base, frozen = Base(i / 2), Frozen(total, b=i)
        pair = dataclasses.replace(Pair(i), right=total)
        space = SimpleNamespace(base=base, n=i)
        space.extra = Base(1.0, 3.0, notes=base.notes)
        del space.n
        total += base.notes["scaled"] + frozen.c * frozen.b + pair.left + hasattr(space, "n")
    """,
    "comparing and iterating": """
    from dataclasses import dataclass, field
    @dataclass(order=True)
    class Event:
        time: float
        kind: int
        note: str = field(default="a", compare=False)
        made = 0
        def __post_init__(self):
            Event.made += 1
        def __iter__(self):
            yield self.time
            yield self.kind + self.made
    class Late(Event):
        pass
    class Bag:
        def __init__(self, *items):
            self.items = items
        def __iter__(self):
            return iter(self.items)
    times, total = np.sin(np.arange(20.0)).tolist(), 0.0
    for i in range(20):
        a, b = Event(times[i], i % 2), Event(0.0, 0, "b")
        time, kind = a
        total += (a < b) + 2 * (a == b) + 4 * (a != b) + (a >= a) + (a == Late(0.0, 0))
        for x in Bag(time, kind, max(*b), Late.made):
            total += x
    made = Event.made
    """,
    "named tuples": """
    from collections import namedtuple
    from typing import NamedTuple
    Point = namedtuple("Point", "x count index", defaults=[7])
    class Span(NamedTuple):
        low: float
        high: float = 1.0
        @property
        def width(self):
            return self.high - self.low
        def __add__(self, other):
            return Span(self.low + other.low, self.high + other.high)
    span, total = Span(0.0), 0.0
    for i in range(15):
        point = Point(count=i, x=i / 4)._replace(index=2)
        span = span + Span._make([0.5, point.x])
        x, n, k = point
        total += span.width + point.count + point[2] + point._asdict()["x"] + x * n
    """,
    "inheritance": """
    from abc import ABC, abstractmethod
    class Shape(ABC):
        def __init__(self, size, **rest):
            super().__init__(**rest)
            self.__size = size
        @abstractmethod
        def area(self):
            return self.__size ** 2
        @property
        def size(self):
            return self.__size
        @size.setter
        def size(self, value):
            self.__size = max(value, 0.5)
        @classmethod
        def unit(cls):
            return cls(1.0)
    class Coloured:
        def __init__(self, colour=3):
            self.colour = colour
        def area(self):
            return -1.0
    class Disc(Shape, Coloured):
        def area(self):
            return 3.0 * super(Disc, self).area()
        def sweep(self, n):
            total = 0.0
            for i in range(n):
                total += super().area() * i
            return total
    class Proxy:
        def __init__(self, inner):
            object.__setattr__(self, "inner", inner)
        def __getattr__(self, name):
            return getattr(self.inner, name)
        def __setattr__(self, name, value):
            setattr(self.inner, name, value + 1)
        def __getitem__(self, k):
            return self.inner.size * k
        def __len__(self):
            return self.inner.colour
        def __call__(self, k):
            return self[k] if self else 0.0
    kept, total = Proxy(Disc(2.0)), 0.0
    for i in range(15):
        disc = Disc(i / 3, colour=i % 2)
        proxy = Proxy(disc)
        proxy.size = total % 3 - 2
        kept.size = i
        total += proxy.area() + proxy(2) + kept[1] + Disc.unit().size + getattr(disc, "no", 1)
    swept = disc.sweep(20)
    """,
    "statements": """
    def step(i, x):
        import math as m
        import numpy.linalg
        from numpy import sin as sine
        scratch = m.cos(x) + sine(x) + numpy.pi
        match i % 5, x > 1:
            case 0 | 1, True:
                x = scratch
            case (2, flag) if not flag:
                x += 1
            case k, _:
                x -= k / 8
        del scratch
        return x
    x = 0.0
    for i in range(25):
        passing = step(i, x)
        x = passing
        del passing
    """,
    "changed in an inner loop": """
    class Tally:
        def __init__(self):
            self.count = 0
            self.sums = {"even": 0.0, "odd": 0.0}
    def tally(n):
        found = Tally()
        for k in range(n):
            found.count += 1
            found.last = k
            found.sums["odd" if k % 2 else "even"] += k / 3
        return found
    total = 0.0
    for i in range(12):
        result = tally(40 + i)
        total += result.count + result.sums["odd"] + result.last
    """,
}


@pytest.mark.parametrize("name", COMPILED)
def test_compiles(name):
    compiled(COMPILED[name])


STATE = """
    class State:
        def __init__(self, x, f=0.0):
            self.x, self.f = x, f
    xs, total = np.sin(np.arange(60.0)), 0.0
"""

IDENTITY = {
    "accepted or rejected": """
    current = best = State(0.0, 5.0)
    chain, record = [], None
    for i in range(40):
        proposal = State(current.x + xs[i], xs[i] * 3)
        if proposal.f < current.f + 1:
            current = proposal
        if current.f < best.f:
            best = current
        if record is None or current.x > record["x"]:
            record = {"i": i, "x": current.x}
        chain.append(current)
    """,
    "copies": """
    import copy
    from dataclasses import dataclass, field
    from functools import cached_property
    @dataclass
    class Walker:
        x: float
        steps: list = field(default_factory=list)
        @cached_property
        def energy(self):
            return self.x * self.x
    current = copy.copy(State(0.0, np.zeros(2)))
    for i in range(30):
        proposal, walker = copy.copy(current), Walker(xs[i])
        walker.steps.append(walker.energy)
        walker.x = 0.0
        proposal.x += xs[i] * walker.energy + walker.steps[0]
        if xs[i] > 0:
            current = proposal
    """,
    "through an inner loop": """
    def search(n):
        settings = {"scale": 1.0}
        current = best = State(np.zeros(2), 5.0)
        for i in range(n):
            wrapper = State(settings)
            wrapper.x["scale"] *= 0.9
            proposal = State(current.x + xs[i], xs[i] * 3)
            if proposal.f < current.f + 1:
                current = proposal
            if current.f < best.f:
                best = current
        return current, best, current is best, wrapper, settings
    results = search(40), search(37), search(36)
    """,
    "two names, and two lists": """
    out, more, holder = [], [], State(None)
    for i in range(30):
        a, b = State(1, {"a": xs[i], "l": [1, i]}), State(2)
        either = a if xs[i] > 0 else b
        either.x += 10
        if xs[i] > 0.5:
            a.extra = 1
            holder.x = b
        b.f = xs[i]
        total += a.x * 3 + b.x + (either is a)
        out.append(a)
        if i % 3:
            more.append((a, a.f))
        rows, fresh = [[0.0] * 2] * 2, [[0.0] * 2 for _ in range(2)]
        rows[0][1] = xs[i]
        fresh[1][0] = rows[1][1] + (rows[0] is rows[1]) + (fresh[0] is fresh[1])
    """,
    "an array that a chosen callee keeps": """
    class Layer:
        def __call__(self, x):
            self.out = x * 2
            return self.out
    a, b = Layer(), Layer()
    a.out = b.out = xs[:2].copy()
    for i in range(30):
        y = (a if xs[i] > 0 else b)(xs[:2] + i)
        y += 1
    """,
    "one of many": """
    for i in range(10):
        best = State(-9.0)
        for k in (0, 1.0, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15):
            if xs[i] * k > best.x:
                best = State(xs[i] * k, 1.0)
    """,
    "a NumPy scalar on the left": """
    class Scaled(State):
        def __rmul__(self, k):
            return Scaled(self.x * k)
        def __radd__(self, k):
            return k, self.x
    for i in range(20):
        product, pair = xs[i] * Scaled(2.0), np.int64(i) + Scaled(1)
    """,
}


@pytest.mark.parametrize("name", IDENTITY)
def test_identity_and_types_are_kept(name):
    compiled(STATE + IDENTITY[name])


LEFT_TO_PYTHON = {
    "`1` or `1.0`": """
    for i in range(20):
        made = {}
        if xs[i] > 0.5:
            made[1] = i
        made[1.0] = 2
    """,
    "`State.scale` is assigned": """
    def method(self=None):
        return 1.0 if self else 2.0
    State.scale, state = 0, State(0.0)
    for i in range(20):
        State.scale = method
        total += state.scale() * xs[i]
    """,
    "other values": """
    def depth(x):
        pair = x, x
        for k in range(30):
            pair = pair, pair
        return len(pair)
    for i in range(2):
        total += depth(xs[i]) * 2
    """,
    "`a` is added": """
    for i in range(30):
        d = {}
        if xs[i] > 0:
            d["a"] = 1
        d["b"] = 2
        d["a"] = 3
    """,
    "`b` is added": """
    for i in range(30):
        d = {"a": xs[i] * 2 + 1}
        for key in d:
            if i > 20:
                d["b"] = 1
    """,
    "`always` is first assigned": """
    state = State(0)
    for i in range(30):
        if i > 10:
            state.late = i
        state.always = xs[i] * 2 + 1
    """,
    "changed after it was appended": """
    out = []
    for i in range(20):
        state = State({"a": 1})
        out.append(state)
        state.x["a"] = xs[i] * 2 + 1
    """,
    "`__del__`": """
    ended = []
    class Noisy:
        def __del__(self):
            ended.append(1)
    for i in range(20):
        Noisy()
        total += i * 2 + 1
    """,
    "metaclass": """
    class Once(type):
        def __call__(cls):
            return xs
    class Single(metaclass=Once):
        pass
    for i in range(20):
        total += Single()[i] * 2
    del Once, Single
    """,
    "`import json.missing`": """
    for i in range(20):
        total += xs[i] * 2
        if i == 15:
            import json.missing
    """,
}


@pytest.mark.parametrize("cause", LEFT_TO_PYTHON)
def test_what_fields_cannot_follow_is_left_to_python(cause):
    report = run_both(STATE + LEFT_TO_PYTHON[cause])
    assert any(cause in refusal.detail for refusal in report.refusals), report.refusals


@pytest.mark.parametrize(
    "body",
    [
        "holder.x = state = State(i); state.f = 1 / (i - 20); state.late = 2",
        "state = State(i)\n        if i < 20: state.g = 1\n        total += state.g * 2",
        "u = xs[i] * 2\n        if i == 20: del u\n        total += u",
    ],
)
def test_an_exception_leaves_what_python_would(body):
    report = run_both(f"{STATE}    holder = State(0)\n    for i in range(30):\n        {body}")
    assert report.launches
    assert report.variables["i"] == 20


def test_the_default_policy_launches_a_loop_that_makes_and_appends_objects(sandbox):
    """The script goes on until its first launch. Python then runs as many steps."""
    loop = """
    import math, sys
    import numpy as np
    import xla_launch
    p, v, path = Vec(1.0, 0.0), Vec(0.0, 1.0), []
    for step in range(1, 1 + int(sys.argv[1])):
        v = v + p * (-0.001 / abs(p) ** 3)
        p = p + v * 0.001
        if step % 3 == 0:
            kept = p
        if step % 100 == 99:
            path += (kept, p)
        if step % 5000 == 0 and xla_launch.stats().launches:
            break
    print(step, p.x, v.y, len(path), len(set(map(id, path))), path[-1].x)
    """
    sandbox.write("script.py", VECTOR + loop)
    ours = sandbox.command("run", "--metrics-file", "run.prom", "script.py", 10**8)
    assert sandbox.total("xla_launch_launches_total") > 0
    assert ours.stdout == sandbox.python("script.py", ours.stdout.split()[0]).stdout


@pytest.mark.parametrize("seed", [0, 1, 4, 5])
def test_random_programs(seed):
    assert run_both(program(seed)).launches
