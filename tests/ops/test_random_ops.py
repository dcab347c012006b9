"""The ops from which a graph computes random numbers, against NumPy and the C library."""

import math

import numpy as np

from tests.native.conftest import compiled
from xla_launch.graph import TensorType
from xla_launch.ops.builder import Builder, build_function
from xla_launch.ops.random.generators import PCG_STATES
from xla_launch.ops.random.logarithm import libraries_build
from xla_launch.passes.call_out.trial import on_host


def both_ways(name, x, **attrs):
    """The op's result, which must be the same compiled and on its host kernel."""
    g = Builder()
    operand = g.placeholder(TensorType.of(x))
    function = build_function([operand], [g.op(name, operand, **attrs)])
    (found,), (expected,) = compiled(function, [x])((x,)), on_host(function, [x])
    np.testing.assert_array_equal(found, expected, strict=True)
    return found


def test_a_window_of_mt19937_has_its_next_state_and_words():
    bits = np.random.MT19937(5)
    state = bits.state
    state["state"]["pos"] = 0
    bits.state = state
    window = both_ways("MersenneWindow", state["state"]["key"])
    assert window[1248:].tolist() == bits.random_raw(1248).tolist()
    assert window[624:1248].tolist() == bits.state["state"]["key"].tolist()


def test_a_window_of_pcg64_has_its_next_words():
    bits = np.random.PCG64(5)
    numbers = bits.state["state"]["state"], bits.state["state"]["inc"]
    core = np.array([x >> shift & 2**64 - 1 for x in numbers for shift in (0, 64)], np.uint64)
    words = both_ways("PcgWindow", core)[2 * PCG_STATES + 1 : 3 * PCG_STATES]
    assert words.tolist() == bits.random_raw(PCG_STATES - 1).tolist()


def test_the_logarithm_has_the_bits_of_the_c_library():
    u = np.random.default_rng(7).random(200_000)
    for is_fused in (False, True):
        found = both_ways("LogOfComplement", u, is_fused=is_fused)
        is_given = ~np.isnan(found)
        assert is_given.mean() > 0.999
        if is_fused is libraries_build():
            assert found[is_given].tolist() == [math.log1p(-x) for x in u[is_given]]


def test_a_bitcast_joins_and_splits_the_last_axis():
    x = np.array([0.1, -2.5])
    halves = both_ways("Bitcast", x, dtype=np.dtype(np.uint32))
    assert halves.shape == (2, 2) and halves.tobytes() == x.tobytes()
    assert both_ways("Bitcast", halves, dtype=x.dtype).tolist() == x.tolist()
