#!/usr/bin/env python3
"""Run frozen graphs beside TensorFlow, with and without its auto-clustering.

Make the graphs with freeze_keras.py. The first result is timed from the start of the process, and
TensorFlow's auto-clustering gets a persistent cache too.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from measure import Worker, environment, serve

ROUNDS, STARTS = 25, 3
AUTO_CLUSTERING = "--tf_xla_auto_jit=2 --tf_xla_cpu_global_jit --tf_xla_persistent_cache_directory="


def load(way: str, path: Path) -> Callable[[list[str], dict[str, Any]], Any]:
    if way == "xla-launch":
        from xla_launch.engine import Context, GraphBuilder, import_graph_def

        import_graph_def(path, graph := GraphBuilder())
        context = Context()
        return lambda fetches, feeds: context.run(graph, fetches, feeds)
    import tensorflow as tf

    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(path.read_bytes()), name="")
        return tf.compat.v1.Session().run


def work(way: str, path: Path) -> None:
    run, expected = load(way, path), dict(np.load(path.with_suffix(".expected.npz")))
    feeds = {f"{name}:0": x for name, x in np.load(path.with_suffix(".inputs.npz")).items()}

    def call(_: str) -> float:
        start = time.perf_counter()
        results = run([f"{name}:0" for name in expected], feeds)
        seconds = time.perf_counter() - start
        for result, wanted in zip(results, expected.values(), strict=True):
            np.testing.assert_allclose(result, wanted, 1e-4, 1e-5)
        return seconds

    serve(call)


def measure(path: Path, tensorflow: str, scratch: Path) -> None:
    def start(way: str) -> Worker:
        python, env = sys.executable if way == "xla-launch" else tensorflow, environment(scratch)
        if way == "auto-clustering":
            env["TF_XLA_FLAGS"] = f"{AUTO_CLUSTERING}{scratch}"
        return Worker([python, __file__, "--worker", way, str(path)], scratch, env)

    ways = ("tensorflow", "auto-clustering", "xla-launch")
    workers, firsts = dict[str, Worker](), {way: list[float]() for way in ways}
    try:
        for way in ways * (1 + STARTS):
            if way in workers:
                workers[way].close()
            workers[way] = start(way)
            firsts[way].append(workers[way].first_call(300))
        rounds = [[workers[way].call() for way in ways] for _ in range(ROUNDS)]
    finally:
        for worker in workers.values():
            worker.close()
    for way, times in zip(ways, zip(*rounds, strict=True), strict=True):
        cold, *warm = firsts[way]
        print(
            f"{path.stem:14} {way:16} cold {cold:5.2f} s  warm {statistics.median(warm):5.2f} s  "
            f"steady {statistics.median(times) * 1e3:6.1f} ms",
            f"{workers[way].peak_megabytes:5.0f} MB",
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+", type=lambda text: Path(text).resolve())
    parser.add_argument("--tensorflow", default=sys.executable, help="a Python that has it")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    args = parser.parse_args()
    for path in args.graphs:
        if args.worker:
            work(args.worker, path)
        else:
            with tempfile.TemporaryDirectory() as scratch:
                measure(path, args.tensorflow, Path(scratch))


if __name__ == "__main__":
    main()
