"""Comparing tuples, enum members and other objects, and `in` on short sequences."""

from tests.frontends.differential import compiled, run_both


def test_tuples_compare_item_by_item():
    compiled("""
        from collections import namedtuple

        goal, holes = namedtuple("Cell", "row column")(2, 1), [(0, 1), (1, 2.0), (3,), "x", None]
        x = np.arange(40.0) % 3
        seen = np.zeros((40, 9), bool)
        for i in range(40):
            p = (i % 4, i % 3)
            ordered = (i % 2, x[i]) < (1, x[i - 2])
            seen[i] = [
                p == goal, p != (1, 1, 0), p in holes, p <= (2, 1), p > (1,), (p, 1) < ((2, 0), 2),
                [i % 2] == [1], p == [0, 0], i in range(30, 3, -4),
            ]
    """)


def test_a_nan_in_a_tuple_matches_only_itself():
    report = run_both("""
        nan, count = float("nan"), 0
        for i in range(40):
            x = nan if i == 30 else 1.0
            count += ((x, 1) == (x, 1)) + ((nan,) == (1.0 * i,)) + (x in (nan, 2.0))
    """)
    assert report.launches


def test_items_that_cannot_be_ordered_raise_only_when_they_decide():
    report = run_both("""
        count = 0
        for i in range(40):
            count += (i, None) < (30, 1)
    """)
    assert report.launches


def test_items_are_compared_only_until_the_answer_is_known():
    compiled("""
        class Counted:
            def __init__(self, value):
                self.value, self.calls = value, 0

            def __eq__(self, other):
                self.calls += 1
                return self.value == other.value

        a, b, sought, total = Counted(1), Counted(2), Counted(0), 0
        for i in range(20):
            sought.value = i % 3
            total += ((i % 2, a) == (0, b)) + (sought in (a, b))
    """)


def test_enum_members_and_objects_have_their_identity():
    compiled("""
        import enum

        Status = enum.Enum("Status", {"ON": 1.5, "OFF": 2.5})
        Level = enum.IntEnum("Level", "LOW HIGH", start=0)

        class Thing:
            pass

        first, second, usual = Thing(), Thing(), Status.OFF
        total = 0.0
        for i in range(40):
            status = Status.ON if i % 3 else usual
            level = Level.HIGH if i % 2 else Level.LOW
            thing = first if i % 5 else second
            total += status.value + (status is usual) + (status == Status["ON"]) + (status == i)
            total += (level < 1) + level * 2 + bool(level) + (status.name == "ON")
            total += (thing is first) + (thing != second) + ((i > 3) is True) + len(Status)
    """)


def test_a_tuple_of_any_items_takes_a_run_time_index():
    compiled("""
        import enum

        Side = enum.IntEnum("Side", "LEFT RIGHT", start=0)
        arrays, pairs = tuple(np.zeros(2) for _ in range(20)), tuple(enumerate("ab" * 50))
        for i in range(40):
            arrays[i % 20][Side(i % 2)] += pairs[-i][0] + (1, 2.5)[pairs[i][1] == "a"]
    """)
