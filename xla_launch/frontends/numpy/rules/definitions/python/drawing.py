"""The methods of `random.Random` that shuffle a list, or make one of any length."""

from __future__ import annotations

from bisect import bisect
from itertools import accumulate
from math import isfinite
from typing import Any

from xla_launch.frontends.numpy.rules.definitions.intrinsics import require


def shuffle(generator: Any, items: list[Any]) -> None:
    for i in range(len(items) - 1, 0, -1):
        j = generator.randrange(i + 1)
        items[i], items[j] = items[j], items[i]


def sample(generator: Any, population: Any, k: int) -> list[Any]:
    """CPython draws from a shrinking pool if that takes less memory than a set of `k` items."""
    n, room = len(population), 1
    require(0 <= k <= n)
    while room < 3 * k:
        room *= 4
    has_pool = n <= 21 + (room if k > 5 else 0)
    pool = list(range(n if has_pool else 0))
    taken: list[int] = []
    while len(taken) < k:
        last = n - len(taken) - 1 if has_pool else n - 1
        j = generator.randrange(last + 1)
        if has_pool:
            pool[j], j = pool[last], pool[j]
        if has_pool or j not in taken:
            taken.append(j)
    return [population[j] for j in taken]


def choices(generator: Any, population: Any, k: int) -> list[Any]:
    n = float(len(population))
    return [population[int(generator.random() * n)] for _ in range(k)]


def running_sums(weights: Any) -> list[Any]:
    return list(accumulate(weights))


def weighted_choices(generator: Any, population: Any, sums: Any, k: int) -> list[Any]:
    total, last = sums[-1] + 0.0, len(population) - 1
    require(len(sums) == len(population) and total > 0 and isfinite(total))
    return [population[bisect(sums, generator.random() * total, 0, last)] for _ in range(k)]
