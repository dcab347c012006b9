import pytest

from xla_launch.ops import OPS, Op


class OnHost(Op):
    """Pure, with no XLA lowering."""

    name = "OnHost"
    compilable = False

    def infer(self, node, x):
        return x

    def run(self, node, host, x):
        return x[::-1].copy()


class Tick(Op):
    """Adds the number of earlier ticks, so any change of order changes a result."""

    name = "Tick"
    stateful = True

    def __init__(self):
        self.log = []

    def infer(self, node, x):
        return x

    def run(self, node, host, x):
        self.log.append(node.name)
        return x + len(self.log)


@pytest.fixture(autouse=True)
def host_ops(monkeypatch):
    monkeypatch.setitem(OPS, "OnHost", OnHost())
    monkeypatch.setitem(OPS, "Tick", Tick())
