"""Fill a knapsack by dynamic programming: a scalar loop that cannot be written as array calls."""

import time

import numpy as np


def best_values(weights, values, capacity):
    """The best total value for each capacity, when an item may be taken many times."""
    best = np.zeros(capacity + 1)
    for room in range(1, capacity + 1):
        for item in range(len(weights)):
            if weights[item] <= room:
                with_item = best[room - weights[item]] + values[item]
                if with_item > best[room]:
                    best[room] = with_item
    return best


if __name__ == "__main__":
    rng = np.random.default_rng(7)
    weights = rng.integers(20, 900, size=200)
    values = weights * rng.uniform(0.8, 1.2, size=200)

    start = time.perf_counter()
    best = best_values(weights, values, capacity=35_000)
    print(f"best value {best[-1]:.6f}")
    print(f"took {time.perf_counter() - start:.2f} s")
