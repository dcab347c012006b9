"""A rolling backtest of a minimum-variance portfolio with a shrunk covariance and a risk limit."""

import numpy as np
from scipy import linalg, stats

rng = np.random.default_rng(22)
days, assets, window = 14000, 8, 120
market = rng.standard_t(5, days) * 0.007
returns = 0.0003 + np.outer(market, rng.uniform(0.5, 1.5, assets))
returns += rng.normal(0, 0.01, (days, assets))

wealth, breaches = 1.0, 0
history = []
for day in range(window, days):
    past = returns[day - window : day]
    covariance = np.cov(past, rowvar=False)
    covariance = 0.8 * covariance + 0.2 * np.diag(np.diag(covariance))
    weights = linalg.solve(covariance, np.ones(assets), assume_a="pos")
    weights = np.clip(weights, 0, None)
    weights /= weights.sum()
    at_risk = -np.percentile(past @ weights, 5)
    normal_risk = stats.norm.ppf(0.95) * np.sqrt(weights @ covariance @ weights)
    exposure = min(1.0, 0.012 / max(at_risk, normal_risk))
    gain = returns[day] @ weights
    breaches += gain < -at_risk
    wealth *= 1 + exposure * gain
    history.append(wealth)
    if day % 2000 == 0:
        print(f"day {day}: wealth {wealth:.4f}, exposure {exposure:.2f}")

drawdown = 1 - np.array(history) / np.maximum.accumulate(history)
print(f"breaches {breaches / len(history):.4f}, worst drawdown {drawdown.max():.4f}")
