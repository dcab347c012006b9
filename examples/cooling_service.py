"""A job that never ends, to watch from Prometheus: it cools one random plate after another."""

import itertools

import numpy as np


def cool(plate, steps):
    for _ in range(steps):
        around = plate[:-2, 1:-1] + plate[2:, 1:-1] + plate[1:-1, :-2] + plate[1:-1, 2:]
        plate[1:-1, 1:-1] += 0.002 * (around - 4 * plate[1:-1, 1:-1])
    return plate


if __name__ == "__main__":
    rng = np.random.default_rng()
    for number in itertools.count(1):
        plate = cool(rng.uniform(20, 400, (48, 48)), 100_000)
        print(f"plate {number}: the centre is at {plate[24, 24]:.1f} C", flush=True)
