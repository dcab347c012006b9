import os

import numpy as np


def relax(u):
    for _ in range(20):
        u[1:] = 0.5 * (u[1:] + u[:-1])


def tagged(u):
    for _ in range(20):
        u += os.getpid()


def run():
    relax(np.ones(8))
    relax(np.ones(8, np.float32))
    tagged(np.ones(3))


if __name__ == "__main__":
    run()
