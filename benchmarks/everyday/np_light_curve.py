"""The period of a variable star, by folding its clipped light curve at many trial periods."""

import numpy as np
from scipy.ndimage import uniform_filter1d

rng = np.random.default_rng(24)
time = np.sort(rng.uniform(0, 300, 400))
flux = 1 + 0.1 * np.sin(2 * np.pi * time / 3.217) + rng.normal(0, 0.03, time.size)
flux[rng.choice(time.size, 12, replace=False)] += 0.6

periods = np.linspace(1, 6, 24000)
scatter = np.empty(periods.size)
for k, period in enumerate(periods):
    phase = time % period / period
    folded = flux[np.argsort(phase)]
    residual = folded - uniform_filter1d(folded, 21, mode="wrap")
    deviation = 1.4826 * np.median(np.abs(residual - np.median(residual)))
    kept = residual[np.abs(residual) < 3 * deviation]
    scatter[k] = np.sqrt(np.mean(kept**2))

best = np.argmin(scatter)
print(f"period {periods[best]:.4f}, scatter {scatter[best]:.5f} against {np.median(scatter):.5f}")
