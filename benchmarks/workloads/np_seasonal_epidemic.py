"""SEIRS epidemic with seasonal contact and waning immunity, integrated with RK4."""

import numpy as np

beta0 = 0.45  # contacts per day
season = 0.08
sigma = 1 / 3.0  # 1 / latent period
gamma = 1 / 5.0  # 1 / infectious period
waning = 1 / 180.0


def rhs(t, y):
    S, E, I, R = y
    beta = beta0 * (1 + season * np.cos(2 * np.pi * t / 365.0))
    infections = beta * S * I
    return np.array(
        [
            waning * R - infections,
            infections - sigma * E,
            sigma * E - gamma * I,
            gamma * I - waning * R,
        ]
    )


def rk4_step(f, t, y, dt):
    k1 = f(t, y)
    k2 = f(t + dt / 2, y + dt / 2 * k1)
    k3 = f(t + dt / 2, y + dt / 2 * k2)
    k4 = f(t + dt, y + dt * k3)
    return y + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


dt = 0.05
years = 22
per_year = round(365 / dt)

t = 0.0
y = np.array([0.999, 0.0, 0.001, 0.0])
history = [y]
for _ in range(years * per_year):
    y = rk4_step(rhs, t, y, dt)
    t += dt
    history.append(y)

history = np.array(history)
infectious = history[:, 2]
last_year = infectious[-per_year:]
print(f"first wave peaks on day {np.argmax(infectious) * dt:.2f} at {infectious.max():.8e}")
print(f"endemic prevalence between {last_year.min():.8e} and {last_year.max():.8e}")
print(f"infections per person per year: {gamma * last_year.sum() * dt:.8f}")
print(f"susceptible at the end: {y[0]:.8f}")
