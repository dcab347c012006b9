"""What `--check` and `assert_same_result` take for the same result."""

from contextlib import nullcontext

import ml_dtypes
import numpy as np
import pytest

from xla_launch import testing
from xla_launch.runtime.policy.check import agree, promises_bits
from xla_launch.runtime.specialized_plan import SpecializedPlan
from xla_launch.settings import Settings

FLOATS = [
    np.float16, np.float32, np.float64, np.longdouble, np.complex64, np.complex128,
    ml_dtypes.bfloat16, ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn,
]  # fmt: skip


@pytest.mark.parametrize("dtype", FLOATS)
def test_every_bit_counts_but_those_of_a_nan(dtype):
    def same(a, b):
        return agree(np.array([1, a], dtype), np.array([1, b], dtype), to_the_bit=True)

    info = ml_dtypes.finfo(dtype)
    assert same(-0.0, -0.0) and same(np.nan, -np.nan)
    assert not same(0.0, -0.0) and not same(np.nan, 1.0)
    assert not same(1.0, 1 + info.eps) and not same(0.0, info.smallest_subnormal)


@pytest.mark.parametrize(
    "hold",
    [
        float,
        np.float32,
        lambda x: complex(1, x),
        lambda x: complex(np.nan, x),
        lambda x: {"key": [(x,)]},
        lambda x: np.array([x, None]),
        lambda x: np.array([(1, x)], "i4,f8"),
    ],
)
def test_bits_are_compared_wherever_a_float_is(hold):
    assert agree(hold(np.nan), hold(-np.nan), to_the_bit=True)
    assert not agree(hold(0.0), hold(-0.0), to_the_bit=True)
    assert agree(hold(0.0), hold(-0.0))


def test_bits_are_promised_for_exact_numerics_on_a_cpu():
    assert promises_bits(Settings()) and promises_bits(Settings(device="cpu:1"))
    assert not promises_bits(Settings(numerics="fast"))
    assert not promises_bits(Settings(device="gpu")) and not promises_bits(Settings(), "gpu:0")


def polynomial(x):
    return (x * 2 + 1) * x - 3


@pytest.fixture
def last_bit_is_wrong(monkeypatch):
    run = SpecializedPlan.__call__
    monkeypatch.setattr(SpecializedPlan, "__call__", lambda self, x: run(self, np.nextafter(x, 9)))


@pytest.mark.slow
@pytest.mark.parametrize("numerics", ["exact", "fast"])
def test_check_sees_the_last_bit_under_exact(numerics, last_bit_is_wrong, capsys):
    with testing.isolated(numerics=numerics, check=True), testing.assert_num_launches(1):
        polynomial(np.full(3, 2.0))
    assert ("check failed" in capsys.readouterr().err) == (numerics == "exact")


@pytest.mark.slow
@pytest.mark.parametrize("numerics", ["exact", "fast"])
def test_the_same_result_has_the_last_bit_under_exact(numerics, last_bit_is_wrong):
    fails = pytest.raises(AssertionError, match="the result differs")
    with testing.isolated(numerics=numerics), fails if numerics == "exact" else nullcontext():
        testing.assert_same_result(polynomial, np.full(3, 2.0))
