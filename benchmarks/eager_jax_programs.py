"""Steps written in eager JAX. Each function gives a step, its first state, and how it is driven."""

import jax
import jax.numpy as jnp
import numpy as np
import optax

rng = np.random.default_rng(0)


def normal(*shape):
    return jnp.asarray(rng.normal(size=shape), jnp.float32)


def heat_stencil():
    def step(u):
        change = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        return u.at[1:-1, 1:-1].add(0.2 * change).at[0].set(1.0)

    return step, jnp.zeros((64, 64)), None


def leapfrog():
    def force(x):
        apart = x[:, None] - x[None]
        return -jnp.sum(apart / (jnp.sum(apart**2, -1, keepdims=True) + 1.0) ** 1.5, 1) - x

    def step(state):
        x, v = state
        v = v + 0.0005 * force(x)
        x = x + 0.001 * v
        return x, v + 0.0005 * force(x)

    return step, (normal(16, 3), normal(16, 3)), None


def runge_kutta():
    def slope(y):
        return jnp.stack([y[1], 0.5 * (1 - y[0] ** 2) * y[1] - y[0]])

    def step(y):
        k1 = slope(y)
        k2 = slope(y + 0.005 * k1)
        k3 = slope(y + 0.005 * k2)
        return y + 0.01 / 6 * (k1 + 2 * k2 + 2 * k3 + slope(y + 0.01 * k3))

    return step, jnp.array([2.0, 0.0]), None


def adam_training():
    x, optimizer = normal(128, 8), optax.adam(1e-3)
    y = jnp.sin(x.sum(1))
    weights = [(0.3 * normal(a, b), jnp.zeros(b)) for a, b in ((8, 32), (32, 32), (32, 1))]

    def loss(weights):
        h = x
        for w, b in weights[:-1]:
            h = jnp.tanh(h @ w + b)
        return jnp.mean(((h @ weights[-1][0] + weights[-1][1])[:, 0] - y) ** 2)

    def step(state):
        _, weights, moments = state
        value, gradients = jax.value_and_grad(loss)(weights)
        updates, moments = optimizer.update(gradients, moments)
        return value, optax.apply_updates(weights, updates), moments

    return step, (jnp.zeros(()), weights, optimizer.init(weights)), lambda state: float(state[0])


def metropolis():
    def step(state):
        x, key = state
        key, move, coin = jax.random.split(key, 3)
        proposal = x + 0.5 * jax.random.normal(move, x.shape)
        accepted = jnp.log(jax.random.uniform(coin, x.shape)) < (x**2 - proposal**2) / 2
        return jnp.where(accepted, proposal, x), key

    return step, (jnp.zeros(256), jax.random.key(0)), None


def k_means():
    points = normal(512, 4)

    def step(centres):
        nearest = jnp.argmin(jnp.sum((points[:, None] - centres[None]) ** 2, -1), 1)
        members = jax.nn.one_hot(nearest, len(centres))
        return members.T @ points / jnp.maximum(members.sum(0), 1)[:, None]

    return step, points[:8], lambda centres: float(centres[0, 0])


def power_iteration():
    matrix = normal(96, 96) ** 2

    def step(state):
        v = matrix @ state[1]
        v = v / jnp.linalg.norm(v)
        return jnp.max(jnp.abs(v - state[1])), v

    return step, (jnp.zeros(()), jnp.ones(96)), lambda state: bool(state[0] < 0)


PROGRAMS = [
    heat_stencil, leapfrog, runge_kutta, adam_training, metropolis, k_means, power_iteration,
]  # fmt: skip
