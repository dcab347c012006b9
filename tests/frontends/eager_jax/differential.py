"""Runs an eager JAX program with and without the recorder, and compares all that it leaves."""

import textwrap
from typing import NamedTuple

import jax
import numpy as np

from tests.frontends.differential import OUR_FAULTS, execute
from xla_launch.activation.eager_jax import EAGER_JAX
from xla_launch.metrics.recorder import Recorder
from xla_launch.runtime.session import Session
from xla_launch.settings import Settings

PRELUDE = "import jax, jax.numpy as jnp, numpy as np\nfrom jax import lax\n"


class Report(NamedTuple):
    launches: int
    compilations: int
    refusals: list
    error: tuple | None


def run_both(source, **settings):
    """The bits must be equal, those of zeros and NaNs included."""
    code = compile(PRELUDE + textwrap.dedent(source), "program.py", "exec")
    expected, expected_events = execute(code)
    recorder = Recorder()
    session = Session(Settings(**{"compile": "always", "disk_cache": False, **settings}), recorder)
    EAGER_JAX.use(session)
    try:
        found, found_events = execute(code)
    finally:
        EAGER_JAX.use(None)
        session.close()
    refusals = list(recorder.snapshot().refusals)
    assert not [refusal for refusal in refusals if refusal.reason in OUR_FAULTS], refusals
    assert found_events == expected_events, f"{expected_events} became {found_events}"
    assert found.keys() == expected.keys()
    for name in expected:
        compare(name, expected[name], found[name])
    stats = recorder.stats()
    return Report(stats.launches, stats.compilations, refusals, found_events["error"])


def launched(source, **options):
    """As `run_both`, for a program that must launch and run to its end."""
    report = run_both(source, **options)
    assert report.error is None, report.error
    assert report.launches, "nothing was launched"
    return report


def compare(name, expected, found):
    pairs = zip(jax.tree.leaves(expected), jax.tree.leaves(found), strict=True)
    for want, got in pairs:
        if isinstance(want, jax.core.Tracer):
            continue
        assert isinstance(want, jax.Array) == isinstance(got, jax.Array), name
        if isinstance(want, jax.Array):
            assert traits(want) == traits(got), f"{name}: {traits(want)} became {traits(got)}"
            if not want.is_deleted():
                assert jax.typeof(want) == jax.typeof(
                    got._node.array if hasattr(got, "_node") else got
                )
                compare_values(name, host(want), host(got))
        elif isinstance(want, np.ndarray | np.number | int | float | complex):
            compare_values(name, np.asarray(want), np.asarray(got))


def traits(array):
    if array.is_deleted():
        return "deleted"
    return jax.typeof(array), array.dtype, array.shape, array.devices(), array.committed


def host(array):
    is_key = jax.numpy.issubdtype(array.dtype, jax.dtypes.prng_key)
    return np.asarray(jax.random.key_data(array) if is_key else array)


def compare_values(name, want, got):
    assert (want.dtype, want.shape) == (got.dtype, got.shape), name
    if jax.numpy.issubdtype(want.dtype, np.inexact):
        assert want.tobytes() == got.tobytes(), f"{name}: the bits of {want} became those of {got}"
    else:
        np.testing.assert_array_equal(got, want, err_msg=name)
