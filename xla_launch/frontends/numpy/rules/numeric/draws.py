"""The end of a trace's draws."""

from xla_launch.frontends.numpy.rules.drawing.streams import Stream
from xla_launch.frontends.numpy.rules.drawing.streams import settle as settle_capacities

__all__ = ["Stream", "settle_capacities"]
