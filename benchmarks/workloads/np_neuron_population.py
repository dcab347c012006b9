"""Firing rate against input current for a population of Hodgkin-Huxley neurons."""

import numpy as np


class Population:
    g_na, g_k, g_leak = 120.0, 36.0, 0.3  # mS/cm^2
    e_na, e_k, e_leak = 50.0, -77.0, -54.4  # mV

    def __init__(self, currents, dt=0.01):
        size = len(currents)
        self.currents = currents
        self.dt = dt
        self.time = 0.0
        self.v = np.full(size, -65.0)
        self.m = np.full(size, 0.053)
        self.h = np.full(size, 0.596)
        self.n = np.full(size, 0.318)
        self.spikes = np.zeros(size, dtype=int)
        self.sodium_charge = np.zeros(size)

    def relax(self, gate, opening, closing):
        return gate + self.dt * (opening * (1 - gate) - closing * gate)

    def step(self):
        v = self.v
        self.m = self.relax(
            self.m, 0.1 * (v + 40) / (1 - np.exp(-(v + 40) / 10)), 4 * np.exp(-(v + 65) / 18)
        )
        self.h = self.relax(self.h, 0.07 * np.exp(-(v + 65) / 20), 1 / (1 + np.exp(-(v + 35) / 10)))
        self.n = self.relax(
            self.n, 0.01 * (v + 55) / (1 - np.exp(-(v + 55) / 10)), 0.125 * np.exp(-(v + 65) / 80)
        )
        i_na = self.g_na * self.m**3 * self.h * (v - self.e_na)
        i_k = self.g_k * self.n**4 * (v - self.e_k)
        i_leak = self.g_leak * (v - self.e_leak)
        self.v = v + self.dt * (self.currents - i_na - i_k - i_leak)
        self.spikes += (v < 0) & (self.v >= 0)
        self.sodium_charge -= i_na * self.dt
        self.time += self.dt


cells = Population(np.linspace(8.0, 40.0, 161))
for _ in range(32000):
    cells.step()

rates = 1000 * cells.spikes / cells.time
for k in range(0, 161, 40):
    cost = cells.sodium_charge[k] / cells.spikes[k]
    print(f"I = {cells.currents[k]:.1f}  rate = {rates[k]:.6f} Hz  Na per spike = {cost:.5f} nC")
print("total spikes:", cells.spikes.sum())
print(f"mean potential at the end: {cells.v.mean():.7f} mV")
