"""Adaptive tests under a two-parameter item response model: each question is the most telling."""

import numpy as np
from scipy.special import expit, logsumexp
from scipy.stats import norm

rng = np.random.default_rng(26)
items, students, questions = 150, 900, 20
slope = rng.lognormal(0, 0.3, items)
difficulty = rng.normal(0, 1, items)
abilities = rng.normal(0, 1, students)
grid = np.linspace(-4, 4, 61)

estimates = np.zeros(students)
for student, ability in enumerate(abilities):
    log_posterior = norm.logpdf(grid)
    unused = np.ones(items, dtype=bool)
    estimate = 0.0
    for _ in range(questions):
        candidates = np.where(unused)[0]
        p = expit(slope[candidates] * (estimate - difficulty[candidates]))
        item = candidates[np.argmax(slope[candidates] ** 2 * p * (1 - p))]
        unused[item] = False
        is_right = rng.random() < expit(slope[item] * (ability - difficulty[item]))
        likelihood = expit(slope[item] * (grid - difficulty[item]))
        log_posterior += np.log(likelihood if is_right else 1 - likelihood)
        log_posterior -= logsumexp(log_posterior)
        estimate = np.exp(log_posterior) @ grid
    estimates[student] = estimate

print(f"correlation {np.corrcoef(abilities, estimates)[0, 1]:.4f}")
print(f"rmse {np.sqrt(np.mean((abilities - estimates) ** 2)):.4f}")
