"""Eager JAX in steady state: as written, under xla-launch, and with a hand-placed `jax.jit`.

Also the cost of recording one call, that to a fully jitted loop, and memory over a million calls.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import environment, launcher

ROUNDS, CHECKED_STEPS = 2, 20


def seconds_per_step(step, state, read, warm_up: float) -> float:
    import jax

    def run(count: int) -> float:
        nonlocal state
        started = time.perf_counter()
        for _ in range(count):
            state = step(state)
            if read:
                read(state)
        jax.block_until_ready(state)
        return (time.perf_counter() - started) / count

    run(12)
    count, deadline = 12, time.perf_counter() + warm_up
    while time.perf_counter() < deadline:
        count = min(12 * max(int(0.1 / run(count) / 12), 1), 4 * count)
    return min(run(count) for _ in range(4))


def worker(names: list[str]) -> dict:
    import jax
    import numpy as np
    from eager_jax_programs import PROGRAMS

    results = {}
    for make in (p for p in PROGRAMS if p.__name__ in names or not names):
        step, first, read = make()
        state = first
        for _ in range(CHECKED_STEPS):
            state = step(state)
        results[make.__name__] = {
            "value": np.asarray(jax.tree.leaves(state)[0]).ravel().tolist(),
            "eager": seconds_per_step(step, first, read, 1.0),
            "jit": seconds_per_step(jax.jit(step), first, read, 0.1),
        }
    return results


def costs() -> None:
    import jax.numpy as jnp

    x, bursts = jnp.ones(4), []
    for _ in range(300):
        started = time.perf_counter()
        for _ in range(25):
            x = jnp.tanh(x * 0.5 + x) - x
        bursts.append((time.perf_counter() - started) / 100)
        x.block_until_ready()
    print(f"recording one call: {statistics.median(bursts) * 1e6:.1f} µs")
    for calls in (200_000, 800_000):
        started = time.perf_counter()
        for i in range(calls // 4):
            x = jnp.tanh(x * (1 / (i + 1)) + x) - x
        each = (time.perf_counter() - started) / calls * 1e6
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"{calls:,} more calls, launches included: {each:.1f} µs each, peak {peak:.0f} MB")


def main(names: list[str]) -> None:
    import numpy as np

    with tempfile.TemporaryDirectory() as folder:
        env, ours = environment(Path(folder)), launcher("auto", Path(folder) / "metrics")
        runs = [
            json.loads(subprocess.check_output([*python, __file__, "--worker", *names], env=env))
            for _ in range(ROUNDS)
            for python in ([sys.executable], ours)
        ]
        print("µs per step        eager    ours  speed-up    jit  jit, ours")
        ratios = []
        for name in runs[0]:
            np.testing.assert_allclose(runs[1][name]["value"], runs[0][name]["value"], 1e-3, 1e-5)
            eager, recorded, jit, jit_under_us = (
                min(run[name][way] for run in runs[side::2]) * 1e6
                for way in ("eager", "jit")
                for side in (0, 1)
            )
            ratios.append(eager / recorded)
            row = f"{name:16} {eager:7.0f} {recorded:7.0f} {ratios[-1]:8.1f}x"
            print(f"{row} {jit:6.1f} {jit_under_us:10.1f}")
        print(f"geometric mean {statistics.geometric_mean(ratios):.1f}x", flush=True)
        subprocess.run([*ours, __file__, "--costs"], env=env, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--worker"]:
        print(json.dumps(worker(sys.argv[2:])))
    elif sys.argv[1:] == ["--costs"]:
        costs()
    else:
        main(sys.argv[1:])
