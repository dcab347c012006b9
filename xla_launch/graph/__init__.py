"""The dataflow graph that every front end builds and every pass rewrites."""

from xla_launch.graph.attributes import Attribute, Shape
from xla_launch.graph.canonical import canonicalize, fingerprint
from xla_launch.graph.errors import GraphError
from xla_launch.graph.function import PLACEHOLDER, Function, Library
from xla_launch.graph.graph import Graph
from xla_launch.graph.node import Location, Node, Output, TensorType

__all__ = [
    "PLACEHOLDER",
    "Attribute",
    "Function",
    "Graph",
    "GraphError",
    "Library",
    "Location",
    "Node",
    "Output",
    "Shape",
    "TensorType",
    "canonicalize",
    "fingerprint",
]
