"""The comparison that the differential tests rely on sees every difference that it should."""

from collections import deque
from types import SimpleNamespace

import numpy as np
import pytest

from tests.frontends.differential import Comparison, execute

NAN, INF = float("nan"), float("inf")
HOLDERS = {
    "float": float,
    "real part": lambda x: complex(x, 1),
    "imaginary part": lambda x: complex(1, x),
    "beside a NaN": lambda x: complex(NAN, x),
    "NumPy scalar": np.float64,
    "array": lambda x: np.array([1, x]),
    "array with no axes": np.array,
    "strided array": lambda x: np.array([[1, x], [2, 3]]).T[::-1],
    "complex array": lambda x: np.array([complex(1, x)]),
    "long doubles": lambda x: np.array([x], np.longdouble),
    "object array": lambda x: np.array([x, None]),
    "nested": lambda x: [1, ({"a": deque([x])},)],
    "attribute": lambda x: SimpleNamespace(a=x),
}


def agree(expected, found, *options):
    try:
        Comparison(*options).of(expected, found)
    except AssertionError:
        return False
    return True


@pytest.mark.parametrize("name", HOLDERS)
@pytest.mark.parametrize(
    ("a", "b", "exactly", "with_tolerance"),
    [
        (-0.0, -0.0, True, True),
        (INF, INF, True, True),
        (NAN, -NAN, True, True),
        (1.0, 1 + 2**-52, False, True),
        (0.0, -1e-17, False, True),
        (0.0, -0.0, False, False),
        (1.0, 1.001, False, False),
        (1.0, NAN, False, False),
        (INF, NAN, False, False),
        (INF, -INF, False, False),
        (INF, 1e308, False, False),
    ],
)
def test_which_numbers_agree(name, a, b, exactly, with_tolerance):
    hold = HOLDERS[name]
    tolerance = 2 * np.finfo(float).eps / np.finfo(np.longdouble).eps if "long" in name else 2
    for x, y in ((a, b), (b, a)):
        assert agree(hold(x), hold(y)) == exactly
        assert agree(hold(x), hold(y), tolerance) == with_tolerance


def test_a_nan_may_have_any_payload():
    assert agree(np.array([NAN]), np.array([0x7FF8000000000123]).view(float))


@pytest.mark.parametrize(
    ("expected", "found"),
    [
        (1, 1.0),
        (1.0, np.float64(1)),
        (np.ones(2), np.ones(2, np.float32)),
        (np.ones((2, 2)), np.ones((2, 2), order="F")),
        (np.array([2**60]), np.array([2**60 + 1])),
        (np.array([True]), np.array([2], np.uint8).view(bool)),
        ({0.0}, {-0.0}),
        ({0.0: 1}, {-0.0: 1}),
        ([[]] * 2, [[], []]),
        ([[], []], [[]] * 2),
        ([(x := np.ones(2)), x[:1]], [np.ones(2), np.ones(1)]),
    ],
)
def test_no_tolerance_hides_another_type_layout_or_alias(expected, found):
    assert agree(expected, expected) and not agree(expected, found, 1000)


def test_the_state_of_a_callable_object_is_compared():
    source = "class Layer:\n    def __call__(self): pass\nlayer = Layer()\nlayer.weight = {}"
    first, again, other = (execute(source.format(weight))[0] for weight in (1, 1, 2))
    assert agree(first, again) and not agree(first, other)
