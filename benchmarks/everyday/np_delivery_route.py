"""A delivery route, shortened by simulated annealing with reversals of a stretch."""

import logging
import math
import random
import sys

import numpy as np

logging.basicConfig(stream=sys.stdout, level=logging.INFO, format="%(levelname)s %(message)s")
random.seed(25)
stops = 80
places = np.array([(random.random(), random.random()) for _ in range(stops)])
distance = np.hypot(*(places[:, None] - places[None]).T)

route = np.arange(stops)
length = distance[route, np.roll(route, -1)].sum()
temperature = 0.5
for step in range(900_000):
    i, j = sorted(random.sample(range(1, stops), 2))
    a, b, c, d = route[i - 1], route[i], route[j], route[(j + 1) % stops]
    gain = distance[a, b] + distance[c, d] - distance[a, c] - distance[b, d]
    if gain > 0 or random.random() < math.exp(gain / temperature):
        route[i : j + 1] = route[i : j + 1][::-1]
        length -= gain
    temperature *= 0.999994
    if step % 100_000 == 0:
        logging.info("step %d: length %.4f at temperature %.4f", step, length, temperature)
print(f"final length {length:.4f}")
