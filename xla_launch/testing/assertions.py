"""The assertions. Each works alone, or shares the session of an `isolated()` block around it."""

from __future__ import annotations

import copy
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import ModuleType
from typing import Any, TypeVar

from xla_launch.activation.api import outside_compilation
from xla_launch.activation.eager_jax import EAGER_JAX
from xla_launch.testing import snapshots
from xla_launch.testing.isolation import OPEN, isolated
from xla_launch.testing.observation import Observation

T = TypeVar("T")

UPDATE_VARIABLE = "XLA_UPDATE_SNAPSHOTS"
__tracebackhide__ = True


@contextmanager
def _observed() -> Iterator[Observation]:
    """Observe a block, in the open isolation or in one of its own."""
    with nullcontext() if OPEN else isolated():
        EAGER_JAX.flush()  # Pending calls count for the block that made them.
        observation = Observation(OPEN[-1])
        yield observation
        EAGER_JAX.flush()
        observation.finish()


@contextmanager
def assert_num_launches(count: int) -> Iterator[Observation]:
    """Assert that the block launches exactly `count` times."""
    with _observed() as seen:
        yield seen
    if seen.stats.launches != count:
        raise seen.failure(f"launches: expected {count}, got {seen.stats.launches}")


@contextmanager
def assert_num_compilations(count: int) -> Iterator[Observation]:
    """Assert that the block compiles exactly `count` times."""
    with _observed() as seen:
        yield seen
    if seen.stats.compilations != count:
        raise seen.failure(f"compilations: expected {count}, got {seen.stats.compilations}")


@contextmanager
def assert_max_compilations(count: int) -> Iterator[Observation]:
    """Assert that the block compiles at most `count` times."""
    with _observed() as seen:
        yield seen
    if seen.stats.compilations > count:
        raise seen.failure(f"compilations: expected at most {count}, got {seen.stats.compilations}")


@contextmanager
def assert_no_recompilations() -> Iterator[Observation]:
    """Assert that no code needs a second executable. Its first may be compiled in the block."""
    with _observed() as seen:
        yield seen
    if seen.records.recompilations:
        raise seen.failure("code was recompiled")


@contextmanager
def assert_no_fallbacks() -> Iterator[Observation]:
    """Assert that the block launches, and that no loop or repeated call runs as written."""
    with _observed() as seen:
        yield seen
    if seen.records.refusals:
        raise seen.failure("code ran uncompiled")
    if seen.discarded_launches:
        raise seen.failure("a launch met an error, a NaN or an infinity, and Python ran it again")
    if not seen.stats.launches:
        raise seen.failure("nothing was launched")


@contextmanager
def assert_snapshot(
    path: str | os.PathLike[str], *, update: bool | None = None
) -> Iterator[Observation]:
    """Assert that the block's clusters are those in the file. With `update`, write the file."""
    with _observed() as seen:
        yield seen
    lines = snapshots.lines_of(seen.records)
    if update or (update is None and os.environ.get(UPDATE_VARIABLE) == "1"):
        snapshots.write(Path(path), lines)
    elif difference := snapshots.difference(Path(path), lines):
        advice = f"To accept this, run pytest --xla-update-snapshots, or set {UPDATE_VARIABLE}=1."
        raise seen.failure(f"{difference}\n{advice}")


def assert_same_result(function: Callable[..., T], /, *args: Any, **keywords: Any) -> T:
    """Assert that a call launches, and has the same result and effects as when run as written.

    The run as written gets copies of the arguments. The compiled run's result is returned.
    Floats must have the same bits, except under fast numerics or on an accelerator.
    """
    import numpy as np

    from xla_launch.runtime.policy.check import agree, promises_bits

    # A method's object is one of the arguments.
    given = function, args, keywords
    twin = copy.deepcopy(given)
    state = np.random.get_state()
    with _observed() as seen:
        assert EAGER_JAX.session
        settings = EAGER_JAX.session.settings
        with outside_compilation():
            expected = twin[0](*twin[1], **twin[2])
        np.random.set_state(state)
        found = function(*args, **keywords)
    if not seen.stats.launches:
        raise seen.failure("nothing was launched, so there is nothing to compare")
    to_the_bit = all(promises_bits(settings, cluster.device) for cluster in seen.records.clusters)
    owners = [getattr(x[0], "__self__", None) for x in (twin, given)]
    pairs = {"the result": (expected, found), "an argument": (twin[1:], given[1:]), "self": owners}
    for name, (plain, compiled) in pairs.items():
        with np.errstate(all="ignore"):
            if not agree(_as_data(plain, set()), _as_data(compiled, set()), to_the_bit):
                raise seen.failure(f"{name} differs\nas written: {plain!r}\ncompiled: {compiled!r}")
    return found


def _as_data(value: Any, open_ids: set[int]) -> Any:
    """Convert objects and JAX's arrays to containers, NumPy's arrays and numbers, to compare.

    `open_ids` holds the containers around this value, so that a cycle ends.
    """
    import numpy as np

    if id(value) in open_ids:
        return None
    inner, jax = open_ids | {id(value)}, sys.modules.get("jax")
    if jax and isinstance(value, jax.Array):
        is_key = jax.numpy.issubdtype(value.dtype, jax.dtypes.prng_key)
        return np.asarray(jax.random.key_data(value) if is_key else value)
    if isinstance(value, np.random.Generator):
        return value.bit_generator.state
    if isinstance(value, np.random.RandomState):
        return value.get_state()
    if isinstance(value, list | tuple):
        return [_as_data(item, inner) for item in value]
    if isinstance(value, dict):
        return {key: _as_data(item, inner) for key, item in value.items()}
    if isinstance(value, np.ndarray | type | ModuleType):
        return value
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    if slots or hasattr(value, "__dict__"):
        fields = {name: getattr(value, name, None) for name in slots if name[:2] != "__"}
        return [type(value), _as_data(fields | getattr(value, "__dict__", {}), inner)]
    return value
