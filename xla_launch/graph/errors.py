"""The error for a malformed graph."""


class GraphError(ValueError):
    """A graph, node or attribute is malformed. The message names the node."""
