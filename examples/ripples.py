"""Ripples on a pond: a stencil on a small grid, with a progress report now and then."""

import time

import numpy as np

SIZE, STEPS, STIFFNESS, DAMPING = 64, 100_000, 0.2, 0.99995

y, x = np.mgrid[-1 : 1 : SIZE * 1j, -1 : 1 : SIZE * 1j]
height = np.exp(-60 * ((x - 0.3) ** 2 + y**2))
velocity = np.zeros((SIZE - 2, SIZE - 2))

start = time.perf_counter()
for step in range(STEPS):
    around = height[:-2, 1:-1] + height[2:, 1:-1] + height[1:-1, :-2] + height[1:-1, 2:]
    velocity = DAMPING * velocity + STIFFNESS * (around - 4 * height[1:-1, 1:-1])
    height[1:-1, 1:-1] += velocity
    if step % 20_000 == 0:
        print(f"step {step:6}: highest wave {height.max():.9f}")
print(f"took {time.perf_counter() - start:.2f} s")
