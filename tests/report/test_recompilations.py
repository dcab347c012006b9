"""A recompilation names what changed as the script does, and never by a function of ours."""

import ast

import pytest

from tests.frontends.differential import execute
from tests.report.messages import our_names
from xla_launch.frontends.numpy.instrument.rewriter import instrument
from xla_launch.metrics.recorder import Recorder
from xla_launch.runtime.session import Session
from xla_launch.settings import Settings

PROGRAM = """
import numpy as np
class Grid:
    gap = 1
def scaled(u, by=2):
    return u * by + 1
def halved(u):
    return u / 2 + 1
grid, step, weights = Grid(), scaled, [1] * 40
def relax(u):
    u[grid.gap :] = step(u[: -grid.gap]) * sum(weights[:30]) / len(weights)
relax(np.ones(9))
{change}
relax(np.ones(9))
"""


@pytest.mark.parametrize(
    ("change", "said"),
    [
        ("Grid.gap = 2", "gap: 1 -> 2"),
        ("step = halved", "step: scaled -> halved"),
        ("weights = [0.5] * 40", "weights"),
    ],
)
def test_what_changed_is_spelled_as_in_the_script(change, said):
    recorder = Recorder()
    session = Session(Settings(compile="always", disk_cache=False), recorder)
    execute(instrument(ast.parse(PROGRAM.format(change=change)), "program.py", session))
    session.close()
    text = "; ".join(x for found in recorder.snapshot().recompilations for x in found.changes)
    assert said in text or text.startswith("a list has changed"), text
    called = {f"{name.lstrip('_')}(" for name in our_names() if "_" in name}
    assert not [name for name in called if name in text] and "an object" not in text
