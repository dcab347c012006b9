"""Random programs that make objects, alias them, change them under branches and keep them."""

import random

PRELUDE = """
class Box:
    def __init__(self, x, inner=None):
        self.x = x
        if x > 0:
            self.inner = inner
        else:
            self.inner = inner or None
    def __getitem__(self, key):
        return self.x
    def __setitem__(self, key, value):
        self.x = value
xs = np.sin(np.arange(64.0) * 1.7).tolist()
log, holder = [], Box(0.5)
"""
NAMES = "abc"
# Each kind of object: how to make one, and the key of its number.
KINDS = [("Box({})", "0"), ("{{'k': {}, 'n': i}}", "'k'"), ("[{}, i]", "0")]


def program(seed):
    """Return the source of one program."""
    rng = random.Random(seed)
    make, key = rng.choice(KINDS)

    def number():
        return rng.choice([f"xs[i + {rng.randrange(9)}]", f"{rng.choice(NAMES)}[{key}] / 2"])

    def statement(depth):
        one, other = rng.sample(NAMES, 2)
        simple = [
            (f"{one} = {make.format(number())}", 4),
            (f"{one} = {other}", 2),
            (f"{one} = {other} if {number()} > 0 else {make.format(number())}", 1),
            (f"{one}[{key}] += {number()}", changes),
            (f"total += {number()} + ({one} is {other})", 2),
            (f"log.append({one})", keeps),
            (f"holder.inner = ({one}, {other})", keeps),
        ]
        if depth == 2 or rng.random() < 0.65:
            return rng.choices(*zip(*simple, strict=True))
        head = rng.choice([f"if {number()} > 0:"] * 3 + ["for j in range(i % 3):"])
        jump = ["continue"] if head.startswith("if") and rng.random() < 0.15 else []
        return [head, *indented(block(depth + 1, rng.randint(1, 2)) + jump)]

    def block(depth, count):
        return [line for _ in range(count) for line in statement(depth)]

    changes, keeps = rng.choice([(4, 0), (0, 2), (2, 1)])
    start = [f"{name} = {make.format(f'xs[i + {k}]')}" for k, name in enumerate(NAMES)]
    fresh = start[: rng.choice([0, 1, 3, 3])]
    loop = ["for i in range(24):", *indented(fresh + block(0, rng.randint(3, 5)))]
    body = ["i, total = 0, 0.0", *start, *loop]
    if rng.random() < 0.5:
        body = ["def run():", *indented([*body, "return a, b, c, total"]), "result = run()"]
    return PRELUDE + "\n".join(body)


def indented(lines):
    return [f"    {line}" for line in lines]
