"""Contexts with their own counters."""

from pathlib import Path

import pytest

from xla_launch.engine import Context
from xla_launch.metrics.recorder import Recorder

GRAPHS = Path(__file__).parent / "graphs"


@pytest.fixture
def graphs():
    return GRAPHS


@pytest.fixture
def make_context(monkeypatch):
    def make(**settings):
        recorder = Recorder()
        monkeypatch.setattr("xla_launch.engine.context.RECORDER", recorder)
        context = Context(**{"compile": "always", "disk_cache": False} | settings)
        context.stats, context.snapshot = recorder.stats, recorder.snapshot
        return context

    return make


@pytest.fixture
def context(make_context):
    with make_context() as context:
        yield context
