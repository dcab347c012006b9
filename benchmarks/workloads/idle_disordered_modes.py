"""Vibration modes of a square lattice with random masses, by dense diagonalisation."""

import numpy as np

side = 36
n = side * side
rng = np.random.default_rng(8)

chain = 2 * np.eye(side) - np.eye(side, k=1) - np.eye(side, k=-1)
stiffness = np.kron(chain, np.eye(side)) + np.kron(np.eye(side), chain)


def normal_modes(masses):
    scale = 1 / np.sqrt(masses)
    squared, shapes = np.linalg.eigh(scale[:, None] * stiffness * scale[None, :])
    return np.sqrt(squared), shapes


def heat_capacity(omega, temperature):
    x = omega / (2 * temperature)
    return np.mean((x / np.sinh(x)) ** 2)


for disorder in np.linspace(0.2, 0.8, 4):
    masses = 1 + disorder * rng.uniform(-1, 1, n)
    omega, shapes = normal_modes(masses)
    participation = 1 / (n * np.sum(shapes**4, axis=0))
    print(f"disorder {disorder:.1f}  frequencies {omega[0]:.9f} to {omega[-1]:.8f}")
    print(
        f"  participation {participation.mean():.9f}  heat capacity {heat_capacity(omega, 0.5):.9f}"
    )
