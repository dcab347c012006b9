"""No plan, and no run-time value, makes a native call touch memory outside its buffers."""

import itertools

import numpy as np
import pytest

from tests.native.conftest import compiled, function_of
from xla_launch.graph import GraphError, TensorType
from xla_launch.native import _calls
from xla_launch.native.callees import StridedLoop
from xla_launch.native.plans import FIXED, RESULT, CallPlan, OffsetTerm, StridedView
from xla_launch.ops.calls.native_call import DIVISIBLE_SECONDS, attributes_of

NEGATIVE = StridedLoop.parse("numpy.negative dd")
SOURCE, TARGET = StridedView(0, 0, (8,)), StridedView(RESULT, 0, (8,))
PLAN = CallPlan(NEGATIVE, (4,), (FIXED,), (SOURCE, TARGET))
# Its length is the first run-time value, and its start the second.
WINDOW = CallPlan(
    NEGATIVE, (4,), (0,), (SOURCE._replace(terms=(OffsetTerm(1, -9, 9, 8),)), TARGET), True
)
EXTREMES = [-(2**63), -(2**60), -10, -1, 0, 1, 3, 4, 5, 6, 7, 2**31, 2**60, 2**63 - 1]


def with_source(**changes):
    return PLAN._replace(views=(SOURCE._replace(**changes), TARGET))


def native_call(plan, result, **attrs):
    attrs |= attributes_of(plan, TensorType.of(result))
    return lambda g, *operands: [g.op("NativeCall", *operands, **attrs)]


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (PLAN._replace(loop=StridedLoop.parse("numpy.negative OO")), "not one for numbers"),
        (PLAN._replace(sizes=(), lengths=()), "dimensions do not fit"),
        (PLAN._replace(lengths=()), "dimensions do not fit"),
        (PLAN._replace(sizes=(1,) * 13, lengths=(FIXED,) * 13), "dimensions do not fit"),
        (PLAN._replace(loop=StridedLoop.parse("numpy.matmul ddd")), "dimensions do not fit"),
        (PLAN._replace(sizes=(-1,)), "negative size"),
        (PLAN._replace(views=(TARGET,)), "one view for each argument"),
        (PLAN._replace(loop=StridedLoop.parse("numpy.add dd")), "one view for each argument"),
        (PLAN._replace(views=(SOURCE, SOURCE)), "would write to an operand"),
        (PLAN._replace(lengths=(2,)), "value that it is not given"),
        (PLAN._replace(lengths=(-2,)), "value that it is not given"),
        (with_source(terms=(OffsetTerm(2, 0, 1, 8),)), "value that it is not given"),
        (with_source(buffer=2), "has no buffer"),
        (with_source(buffer=-2), "has no buffer"),
        (with_source(strides=(8, 8)), "wrong number of strides"),
        (with_source(offset=4), "not aligned"),
        (with_source(strides=(4,)), "not aligned"),
        (with_source(terms=(OffsetTerm(0, 0, 1, 4),)), "not aligned"),
        (with_source(strides=(2**62,)), "reaches too far"),
        (with_source(strides=(-(2**63),))._replace(sizes=(1,), lengths=(0,)), "reaches too far"),
        (with_source(terms=(OffsetTerm(0, -(2**60), 0, 8),)), "reaches too far"),
        (with_source(offset=8), "view 0 is not inside"),
        (with_source(offset=-8), "view 0 is not inside"),
        (with_source(offset=16, strides=(-8,)), "view 0 is not inside"),
        (with_source(strides=(0,))._replace(sizes=(5,)), "view 1 is not inside"),
    ],
)
def test_an_unsafe_plan_is_refused(plan, cause):
    with pytest.raises(ValueError, match=cause):
        plan.encode([np.ones(4), np.zeros(2, np.int64), np.zeros(4)])


def test_unsuitable_operands_are_refused():
    with pytest.raises(ValueError, match="too many operands"):
        PLAN.run([np.ones(4)] * 8, np.zeros(4))
    with pytest.raises(ValueError, match="value that it is not given"):
        WINDOW.run([np.ones(4), np.zeros(2, np.int32)], np.zeros(4))
    with pytest.raises(GraphError, match=r"node 'NativeCall.*view 0 is not inside"):
        function_of(native_call(PLAN, np.zeros(4)), np.ones(3))


def test_run_time_values_are_clamped_and_a_view_outside_its_buffer_gives_zeros():
    x, values = np.arange(1.0, 7.0), np.zeros(2, np.int64)
    executable = compiled(function_of(native_call(WINDOW, np.zeros(4)), x, values), (x, values))
    for length, start in itertools.product(EXTREMES, repeat=2):
        values[:], count, expected = (length, start), min(max(length, 0), 4), np.zeros(4)
        if 0 <= start <= 6 - count:
            expected[:count] = -x[start : start + count]
        assert np.array_equal(WINDOW.run([x, values], np.full(4, np.nan)), expected)
        assert np.array_equal(executable((x, values))[0], expected)


def test_a_malformed_encoding_is_refused():
    buffers = np.ones(6), np.array([4, 1]), np.zeros(4)
    NEGATIVE.bind()
    words = WINDOW.encode(buffers)
    _calls.run(words, *buffers)
    broken = [*(words[:n].copy() for n in range(len(words))), np.append(words, 0)]
    # The key, each count, and each word that indexes something.
    for position in [0, 3, 4, 5, 7, 10, 13, 14, 18, 19, 21, 24, 25, 26]:
        is_count = position in (3, 5, 13, 18, 24, 25)
        for word in [-(2**63), -1, 13, 47, 2**32, 2**63 - 1, *range(13 * is_count)]:
            if word != words[position]:
                broken.append(np.where(np.arange(len(words)) == position, word, words))
    for plan in broken:
        with pytest.raises(ValueError, match=r"malformed|not bound"):
            _calls.run(plan, *buffers)


def test_the_module_checks_its_own_arguments():
    words = PLAN.encode([np.ones(4), np.zeros(4)])
    for buffers in ([], [np.zeros(4)] * 9):
        with pytest.raises(TypeError, match="1 to 8 buffers"):
            _calls.run(words, *buffers)
    with pytest.raises(BufferError):
        _calls.run(words, np.ones(4), bytes(32))
    with pytest.raises(ValueError, match="no kernel named nonesuch"):
        StridedLoop.parse("c.nonesuch dd").bind()
    with pytest.raises(ValueError, match="incorrect name"):
        _calls.bind(1, None, _calls.host_call)
    with pytest.raises(ValueError, match="has not been chosen"):
        _calls.bind(1, None, np.negative._resolve_dtypes_and_context((np.dtype(float), None))[1])


@pytest.mark.parametrize("shape", [(100_003,), (1001, 37)], ids=str)
def test_threads_give_the_bits_of_one_thread(shape):
    x = np.random.default_rng(0).standard_normal(shape)
    views = (StridedView(0, 0, x.strides), StridedView(RESULT, 0, x.strides))
    plan = CallPlan(StridedLoop.parse("numpy.tanh dd"), shape, (FIXED,) * x.ndim, views)
    function = function_of(native_call(plan, x, **{DIVISIBLE_SECONDS: 1e-3}), x)
    for executable in (compiled(function, (x,), threads=threads) for threads in (1, 2)):
        for _ in range(20):
            assert np.array_equal(executable((x,))[0], np.tanh(x))
