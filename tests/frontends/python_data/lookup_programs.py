"""Random programs that search and change dicts and sets, and that read strings.

`python -m tests.frontends.python_data.lookup_programs FIRST LAST` runs a range of seeds.
"""

import random
import sys

from tests.frontends.differential import run_both

# For each form of key, expressions of the int `{n}` that give equal keys in several types.
KEYS = [
    ["{n} % 23", "np.int64({n} % 23)", "float({n} % 23)", "{n} % 2 == 0", "{n} % 46 / 2"],
    ["({n} % 7 - 3) * 2**40", "({n} % 7 - 3) * 2.0**40"],
    ["({n} % 5, {n} % 4)", "({n} % 5, np.int8({n} % 4))", "({n} % 5, 1.0 * ({n} % 4))"],
    ["text[{n} % 40]", "chr(97 + {n} % 6)", "text[{n} % 40].lower()"],
    ["text[{n} % 40 : {n} % 40 + 4]", "text[{n} % 40] + text[{n} % 7]", "str({n} % 30)"],
    ["(text[{n} % 40], ({n} % 3, SafeUUID.safe if {n} % 2 else None))"],
]
VALUES = ["i", "x % 9", "x / 4", "x % 3 == 0", "np.float32(i)", "0.5", "len(d)"]
CONTAINERS = ["dict(pairs)", "Counter(dict(pairs))", "defaultdict(int, pairs)"]
STATEMENTS = [
    "total += d.get({key}, 1)",
    "total += ({key} in d) + 2 * ({key} in s)",
    "d[{key}] = {value}",
    "alias[{key}] = d.get({key}, 0) + {value}",
    "if (key := {key}) in d: d[key] += {value}",
    "total += d.setdefault({key}, {value})",
    "total += d.pop({key}, 0)",
    "if x % 5 == 0: s.add({key})",
    "s.discard({key})",
    "total += len(s) + len(d)",
    "for j in range(x % 3): s.add({key}); total += len(s)",
    "if i > 50: total += d[{key}]",
    "if i > 55: s.remove({key})",
    "last = {key}",
    "total += text[x % 50 - 5 : i] < text[i % 9 :: 2]",
    "total += text.find(text[x % 40 : x % 40 + i % 4], i % 11)",
]


def program(seed):
    rng = random.Random(seed)
    forms = rng.choice(KEYS)

    def key(number):
        return "(" + rng.choice(forms).format(n=number) + ")"

    def statement():
        numbers = ["x", "i", "(x + i)"]
        return rng.choice(STATEMENTS).format(key=key(rng.choice(numbers)), value=rng.choice(VALUES))

    made = ["d = alias = dict(pairs)", "s = set()"] if rng.random() < 0.25 else []
    body = ["x = x * 31 % 1009", *(statement() for _ in range(rng.randint(2, 4)))]
    lines = [
        "from uuid import SafeUUID",
        "from collections import Counter, defaultdict",
        f"text = {''.join(rng.choices('abcÉ' + chr(0x10000), k=45))!r}",
        f"pairs = [({key('k')}, k) for k in range({rng.choice([0, 1, 4, 30])})]",
        f"d = alias = {rng.choice(CONTAINERS)}",
        "s, total, x = set(d), 0, 1",
        f"for outer in range({3 if made else 1}):",
        *(f"    {line}" for line in made),
        "    for i in range(60):",
        *(f"        {line}" for line in body),
    ]
    return "\n".join(lines)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            report = run_both(program(seed))
        except AssertionError as error:
            print(seed, "DIFFERS", error)
        else:
            print(seed, report.launches, *{refusal.detail for refusal in report.refusals}, sep="; ")
