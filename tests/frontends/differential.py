"""Runs a program as written and with `compile="always"`, and compares all that it leaves behind.

Numbers are compared by their bits, so `-0.0` is not `0.0`. The one exception is NaN: IEEE 754
leaves its sign and payload open, and they differ between CPUs, so any NaN equals any other. The two
parts of a complex number are compared apart.

Under `numerics="fast"`, a tolerance allows finite numbers to be rounded differently. NaNs and
infinities must still be in the same places, and where both runs give a zero it must have one sign.
"""

import ast
import contextlib
import enum
import functools
import io
import itertools
import marshal
import random
import textwrap
import types
import warnings
from collections import deque
from dataclasses import dataclass

import numpy as np

from xla_launch.frontends.numpy.instrument.rewriter import instrument
from xla_launch.metrics.events import Reason
from xla_launch.metrics.recorder import Recorder
from xla_launch.runtime.session import Session
from xla_launch.settings import Settings

OUR_FAULTS = {Reason.INTERNAL_ERROR, Reason.COMPILE_ERROR, Reason.LAUNCH_ERROR, Reason.CHECK_FAILED}
PRELUDE = "import math\nimport numpy as np\n"


@dataclass
class Report:
    """What the compiled run did, and the variables that it left."""

    launches: int
    compilations: int
    fallbacks: dict
    refusals: list
    # The kind and first line of each region with a cluster that was launched.
    regions: set
    variables: dict

    def reasons(self):
        return {refusal.reason for refusal in self.refusals}


def execute(code):
    """The variables that the code leaves, and what it printed, raised and warned of."""
    namespace, output, error = {"__name__": "program"}, io.StringIO(), None
    with (
        warnings.catch_warnings(record=True) as caught,
        contextlib.redirect_stdout(output),
        np.errstate(),
    ):
        warnings.simplefilter("always")
        try:
            exec(code, namespace)
        except Exception as raised:
            error = type(raised).__name__, str(raised)
    namespace = {name: value for name, value in namespace.items() if not name.endswith("__")}
    said = [(w.category.__name__, str(w.message), w.lineno) for w in caught]
    return namespace, {"output": output.getvalue(), "error": error, "warnings": said}


def run_both(source, *, tolerance=0.0, **settings):
    """Run the program both ways, and fail on any difference.

    `tolerance` is in units of each dtype's epsilon, and zero asks for equal bits.
    """
    assert not tolerance or settings.get("numerics") == "fast", "exact numerics allow no tolerance"
    tree = ast.parse(PRELUDE + textwrap.dedent(source))
    recorder = Recorder()
    session = Session(Settings(**{"compile": "always", "disk_cache": False, **settings}), recorder)
    expected, expected_events = execute(compile(tree, "program.py", "exec"))
    found, found_events = execute(instrument(tree, "program.py", session))
    session.close()
    snapshot, stats = recorder.snapshot(), recorder.stats()
    refusals = list(snapshot.refusals)
    assert not [refusal for refusal in refusals if refusal.reason in OUR_FAULTS], refusals
    assert found_events == expected_events, f"{expected_events} became {found_events}"
    comparison = Comparison(tolerance)
    comparison.of(dict(sorted(expected.items())), dict(sorted(found.items())))
    regions = {(c.region.kind, c.region.first_line) for c in snapshot.clusters if c.launches}
    return Report(
        stats.launches, stats.compilations, dict(snapshot.fallbacks), refusals, regions, found
    )


def compiled(source, **options):
    """As `run_both`, for a program that must launch and be refused nowhere."""
    report = run_both(source, **options)
    assert not [refusal for refusal in report.refusals if refusal.reason is not Reason.TOO_SMALL], (
        report.refusals
    )
    assert report.launches, "nothing was launched"
    assert Reason.RUNTIME_CHECK not in report.fallbacks, "a launch was discarded"
    return report


class Comparison:
    """Compares two graphs of objects: their types, their numbers, and what aliases what."""

    def __init__(self, tolerance=0.0):
        self.tolerance = tolerance
        # Each mutable object of the plain run, by its id, with its counterpart.
        self.twins = {}
        self.arrays = []

    def of(self, expected, found):
        self.values(expected, found, "")
        assert len({id(twin) for _, twin in self.twins.values()}) == len(self.twins), (
            "objects were merged"
        )
        for (a, b, name), (c, d, other) in itertools.combinations(self.arrays, 2):
            assert np.shares_memory(a, c) == np.shares_memory(b, d), (
                f"{name} and {other} overlap differently"
            )

    def values(self, expected, found, name):
        assert type(expected).__name__ == type(found).__name__, (
            f"{name}: {expected!r} became {found!r}"
        )
        is_programs_own = type(expected).__module__ == "program"
        if isinstance(expected, types.ModuleType) or (callable(expected) and not is_programs_own):
            return
        if isinstance(expected, enum.Enum):
            assert expected.name == found.name, f"{name}: {expected!r} became {found!r}"
            return
        is_instance = is_programs_own and not isinstance(expected, tuple)
        if is_instance or isinstance(expected, np.ndarray | list | dict | set | deque):
            if id(expected) in self.twins:
                assert self.twins[id(expected)][1] is found, f"{name} is no longer an alias"
                return
            self.twins[id(expected)] = expected, found
        if isinstance(expected, np.random.Generator | np.random.RandomState | random.Random):
            assert state_of(expected) == state_of(found), f"{name} is in another state"
        elif isinstance(expected, np.ndarray):
            self.arrays.append((expected, found, name))
            assert layout(expected) == layout(found), (
                f"{name}: {layout(expected)} became {layout(found)}"
            )
            self.numbers(expected, found, name)
        elif isinstance(expected, np.generic | float | complex):
            self.numbers(np.asarray(expected), np.asarray(found), name)
        elif isinstance(expected, list | tuple | deque):
            assert len(expected) == len(found), name
            for position, pair in enumerate(zip(expected, found, strict=True)):
                self.values(*pair, f"{name}[{position}]")
        elif isinstance(expected, set | frozenset):
            # Only objects that are hashed by their address may come in another order.
            is_ordered = not any("object at" in repr(x) or x != x for x in expected)
            order = list if is_ordered else functools.partial(sorted, key=repr)
            self.values(order(expected), order(found), name)
        elif isinstance(expected, dict):
            assert len(expected) == len(found), f"{name}: {expected.keys() ^ found.keys()}"
            self.values(list(expected), list(found), f"the keys of {name}")
            for (key, value), twin in zip(expected.items(), found.values(), strict=True):
                self.values(value, twin, f"{name}.{key}")
        elif hasattr(expected, "__dict__") or hasattr(expected, "__slots__"):
            self.values(fields(expected), fields(found), name)
        elif not hasattr(expected, "__next__"):
            assert expected == found, f"{name}: {expected!r} became {found!r}"

    def numbers(self, expected, found, name):
        assert expected.dtype == found.dtype, f"{name}: {expected.dtype} became {found.dtype}"
        if expected.dtype.kind == "O":
            self.values(expected.tolist(), found.tolist(), name)
        elif expected.dtype.kind in "fc":
            self.floats(np.asarray(expected), np.asarray(found), name)
        else:
            assert expected.tobytes() == found.tobytes(), f"{name}: {expected!r} became {found!r}"

    def floats(self, expected, found, name):
        with np.errstate(all="ignore"):
            scale = np.abs(expected[np.isfinite(expected)]).max(initial=1)
            slack = self.tolerance * np.finfo(expected.dtype).eps * scale
            agrees = self.agree(expected.real, found.real, slack)
            agrees &= self.agree(expected.imag, found.imag, slack)
        assert agrees.all(), (
            f"{name} at {np.argwhere(~agrees)[:5].tolist()}: "
            f"{expected[~agrees][:5].tolist()} became {found[~agrees][:5].tolist()}"
        )

    def agree(self, a, b, slack):
        """For each pair of real numbers, whether they count as the same."""
        # Equal floats of one sign have equal bits. This also skips a long double's padding.
        same_sign = np.signbit(a) == np.signbit(b)
        is_close = np.isfinite(a) & np.isfinite(b) & (np.abs(a - b) <= slack)
        return np.where(a == b, same_sign, is_close | (np.isnan(a) & np.isnan(b)))


def state_of(generator):
    """All of a generator's state, with the normal number and the half word that it may keep."""
    if isinstance(generator, random.Random):
        return None if isinstance(generator, random.SystemRandom) else generator.getstate()
    if isinstance(generator, np.random.Generator):
        return marshal.dumps(generator.bit_generator.state, 2)
    return marshal.dumps(generator.get_state(legacy=False), 2)


def layout(array):
    """What a script can see of an array apart from its elements."""
    steps = [stride for stride, size in zip(array.strides, array.shape, strict=True) if size > 1]
    return array.dtype, array.shape, steps if array.size else [], array.flags.writeable


def fields(instance):
    if hasattr(instance, "__dict__"):
        return vars(instance)
    return {name: getattr(instance, name, None) for name in instance.__slots__}
