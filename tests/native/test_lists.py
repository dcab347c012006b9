"""The functions that read the items of a list into a buffer."""

import numpy as np
import pytest

from xla_launch.native import _calls


class Int(int):
    pass


def test_only_ints_of_the_exact_type_that_fit_are_counted():
    items = [1, True, 2.5, Int(4), -(2**63), 2**63 - 1, 2**63, -(2**63) - 1]
    numbers = np.zeros(len(items), np.int64)
    assert _calls.read_numbers(items, int, numbers) == 3
    assert numbers[:6].tolist() == [1, 0, 0, 0, -(2**63), 2**63 - 1]


@pytest.mark.parametrize("kind", [float, np.float64])
def test_floats_keep_their_bits(kind):
    wanted = np.array([-0.0, np.inf, -np.nan, 5e-324, 0.0, 0.0])
    other = np.float64 if kind is float else float
    numbers = np.zeros(6)
    assert _calls.read_numbers([*map(kind, wanted[:4]), other(1), 1], kind, numbers) == 4
    assert numbers.tobytes() == wanted.tobytes()


def test_a_buffer_need_not_be_aligned():
    memory = bytearray(17)
    assert _calls.read_numbers([3, -4], int, memoryview(memory)[1:]) == 2
    assert bytes(memory) == b"\0" + np.int64([3, -4]).tobytes()


def test_each_item_is_tagged_with_the_position_of_its_exact_type():
    tags = np.zeros(5, np.int8)
    _calls.tag_types([1, True, 2.5, None, Int(1)], (float, int, type(None)), tags)
    assert tags.tolist() == [1, -1, 0, 2, -1]
    _calls.tag_types([1] * 5, (float,) * 126 + (int,), tags)
    assert tags.tolist() == [126] * 5
    _calls.tag_types([1] * 5, (), tags)
    assert tags.tolist() == [-1] * 5


def test_an_empty_list_is_read():
    assert _calls.read_numbers([], int, bytearray()) == 0
    assert _calls.tag_types([], (int,), bytearray()) is None


@pytest.mark.parametrize("size", [0, 1, 3, 15, 17, 24])
def test_a_buffer_of_another_size_is_rejected_and_released(size):
    memory = bytearray(size)
    for function, types in ((_calls.read_numbers, int), (_calls.tag_types, (int,))):
        with pytest.raises(ValueError, match="one element for each item"):
            function([1, 2], types, memory)
    memory.append(0)  # This fails while a buffer is held.
    assert not any(memory)


@pytest.mark.parametrize(
    ("function", "items", "types", "memory"),
    [
        (_calls.read_numbers, (1,), int, bytearray(8)),
        (_calls.read_numbers, [1], int, bytes(8)),
        (_calls.read_numbers, [1, 2], int, np.zeros(4, np.int64)[::2]),
        (_calls.read_numbers, [True], bool, bytearray(8)),
        (_calls.read_numbers, [1], 1, bytearray(8)),
        (_calls.tag_types, [1], [int], bytearray(1)),
        (_calls.tag_types, [1], (int,) * 128, bytearray(1)),
    ],
)
def test_arguments_of_other_types_are_rejected(function, items, types, memory):
    with pytest.raises(TypeError):
        function(items, types, memory)
