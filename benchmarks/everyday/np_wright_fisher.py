"""Genetic drift, selection and migration in a ring of populations."""

import numpy as np

np.random.seed(23)
demes, size, migration = 12, 200, 0.01

for selection in (0.0, 0.005, 0.02):
    fixed, generations = 0, []
    for _ in range(150):
        p = np.zeros(demes)
        p[0] = 0.25
        generation = 0
        while 0 < p.mean() < 1 and generation < 3000:
            p = p * (1 + selection) / (1 + selection * p)
            p = (1 - migration) * p + migration / 2 * (np.roll(p, 1) + np.roll(p, -1))
            p = np.random.binomial(size, np.clip(p, 0, 1)) / size
            generation += 1
        if p.mean() == 1:
            fixed += 1
        generations.append(generation)
    print(f"s={selection}: {fixed} fixed, median of {np.median(generations)} generations")
