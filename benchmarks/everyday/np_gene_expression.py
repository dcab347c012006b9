"""Gillespie's algorithm for a self-repressing gene, with the noise in its protein count."""

import numpy as np

rng = np.random.default_rng(21)
# The rows are transcription, translation, and the decay of each product.
change = np.array([[1, 0], [0, 1], [-1, 0], [0, -1]])


def simulate(burst, duration):
    counts = np.array([0, 0])
    t = 0.0
    proteins, waits = [], []
    while t < duration:
        mrna, protein = counts
        rates = np.array([4.0 / (1 + (protein / 60) ** 2), burst * mrna, mrna, 0.1 * protein])
        total = rates.sum()
        wait = rng.exponential(1 / total)
        reaction = rng.choice(4, p=rates / total)
        proteins.append(protein)
        waits.append(wait)
        counts += change[reaction]
        t += wait
    mean = np.average(proteins, weights=waits)
    return mean, np.average((proteins - mean) ** 2, weights=waits) / mean


for burst in (2.0, 4.0, 8.0):
    mean, fano = simulate(burst, 4000)
    print(f"burst {burst}: mean {mean:.3f}, Fano factor {fano:.3f}")
