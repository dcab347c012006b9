"""Time mark and encapsulate on large graphs: `python benchmarks/passes.py`.

Ten times the nodes should take about ten times the CPU time.
"""

from __future__ import annotations

import statistics
import time

from xla_launch.encapsulate import CLUSTER, SCOPE, encapsulate, mark_for_compilation
from xla_launch.graph import Graph, Node, Output

SMALL, BIG = 10_000, 100_000
HOST_OP = "Cos"


def build(size: int, *, wide: bool, host_every: int = 0, scopes: int = 0) -> Graph:
    """Ten layers if `wide`, else one node in each layer. A node reads one or two above it."""
    width = size // 10 if wide else 1
    nodes = [Node("x", "Placeholder")]
    for i in range(size):
        above = [Output(f"n{j}" if j >= 0 else "x") for j in (i - width, (i - width) // 2 * 2)]
        attrs = {SCOPE: f"scope_{i % scopes}"} if scopes else {}
        if host_every and i % host_every == host_every - 1:
            nodes.append(Node(f"n{i}", HOST_OP, (above[0],), attrs))
        else:
            nodes.append(Node(f"n{i}", "Add", tuple(above), attrs))
    return Graph(nodes)


def measure(graph: Graph) -> tuple[float, int]:
    """CPU seconds, and the number of clusters."""
    start = time.process_time()
    marked = mark_for_compilation(graph, excluded_ops={HOST_OP})
    result, _ = encapsulate(marked, CLUSTER, [Output(graph.nodes[-1].name)])
    return time.process_time() - start, sum(node.op == "XlaLaunch" for node in result.nodes)


def main() -> None:
    print(f"{'graph':28}{SMALL:>10,}{BIG:>10,}{'ratio':>8}{'clusters':>10}")
    variants = {"": {}, ", host nodes": {"host_every": 7}, ", 1,000 scopes": {"scopes": 1000}}
    for shape in ("chain", "wide"):
        for variant, options in variants.items():
            # Both sizes do the same total work, so a busy machine favours neither.
            graph = build(SMALL, wide=shape == "wide", **options)
            small = statistics.mean(measure(graph)[0] for _ in range(BIG // SMALL))
            big, clusters = measure(build(BIG, wide=shape == "wide", **options))
            print(f"{shape + variant:28}{small:9.2f}s{big:9.2f}s{big / small:8.1f}{clusters:10,}")


if __name__ == "__main__":
    main()
