"""Graph-to-graph passes: prune, mark for compilation, and encapsulate."""

from xla_launch.encapsulate.attributes import (
    CLUSTER,
    COLOCATION,
    COMPILE,
    OUTSIDE_COMPILATION,
    SCOPE,
)
from xla_launch.encapsulate.marking import mark_for_compilation
from xla_launch.encapsulate.outlining import encapsulate
from xla_launch.encapsulate.pipeline import cluster_function
from xla_launch.encapsulate.pruning import prune

__all__ = [
    "CLUSTER",
    "COLOCATION",
    "COMPILE",
    "OUTSIDE_COMPILATION",
    "SCOPE",
    "cluster_function",
    "encapsulate",
    "mark_for_compilation",
    "prune",
]
