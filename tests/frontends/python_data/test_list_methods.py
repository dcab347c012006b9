"""Slices, methods and operators of lists, sorting, `heapq` and `bisect`, against Python itself."""

import bisect
import heapq
import random

import pytest

from tests.frontends.differential import compiled, run_both
from xla_launch.frontends.numpy.rules.definitions.python import drawing, ordered
from xla_launch.metrics.events import Reason

DATA = """
import bisect, copy, heapq, random
from collections import deque
from itertools import count, islice
r = random.Random(5)
xs = [r.randrange(30) for _ in range(80)]
ys = [r.random() for _ in range(80)]
log = []
def mixed(items):
    h = 0
    for x in items:
        h = (h * 31 + int(x * 1000)) % 1000003
    return h
"""


def each_step(body, steps=12, setup=""):
    lines = "".join(f"    {line.strip()}\n" for line in body.strip().splitlines())
    return f"{DATA}{setup}\nfor i in range({steps}):\n{lines}"


def test_slices_are_read_assigned_and_deleted_with_any_bounds():
    compiled(
        each_step("""
            a, b = 17 * i % 200 - 100, 43 * i % 200 - 100
            log.append((mixed(xs[a:b]), mixed(xs[a:b:2 * i - 7]), mixed(xs[::-1])))
            xs[a:b] = range(i + 20)
            del xs[b : b + 3]
            xs[i::i + 1] = [i] * len(xs[i::i + 1])
        """)
    )


def test_methods_move_items_as_python_does():
    compiled(
        each_step("""
            xs.insert(19 * i - 100, i)
            log.append((xs.pop(i - 6), xs.pop(0), xs.count(i), i in xs, xs.index(xs[40], -70)))
            xs.remove(xs[5 * i])
            xs += [i, 2]
            xs.extend(x for x in range(i) if x % 3)
            xs.reverse()
        """)
    )


def test_operators_make_new_lists():
    compiled(
        each_step("""
            zs = xs[:i] + [7] + xs.copy()[-i:] * (i % 3)
            zs[0] = i % 2 + xs[0]
            log.append((mixed(zs), zs == xs[: len(zs)], zs[:2] < xs, list(xs) != xs))
        """)
    )


@pytest.mark.slow
def test_sorts_are_stable_in_both_directions():
    compiled(
        each_step(
            """
            log.append(mixed(sorted(range(7 * i), key=lambda k: xs[k] % 5, reverse=i % 2 == 0)))
            pairs.sort(key=lambda p: (p[0] % (i + 1), -p[1] if p[1] > 0.5 else 0))
            log.append(sorted([[x % (i + 1), -x] for x in xs[:30]])[i][1])
            log.append(mixed(heapq.nlargest(3, (y for y in ys if y < 1 / (i + 1)))))
            """,
            setup="pairs = list(zip(xs, ys))",
        )
    )


def test_heaps_and_sorted_lists_hold_their_items_in_pythons_order():
    compiled(
        each_step(
            """
            heapq.heappush(queue, (xs[i] % 4, ys[i]))
            log.append(heapq.heappop(queue) if i % 3 else heapq.heappushpop(queue, (1, 0.5)))
            heapq.heapify(xs)
            xs[i] = 40 - i
            bisect.insort(ranked, ys[i])
            log.append(bisect.bisect_left(ranked, i, key=lambda y: int(12 * y)))
            """,
            setup="queue, ranked = [(0, 0.0), (2, 0.1)], [0.5]",
        )
    )


def test_random_lists_of_any_length_take_the_same_draws():
    compiled(
        each_step("""
            r.shuffle(xs)
            log.append(mixed(r.sample(xs, i)))
            log.append(mixed(r.choices(xs, ys, k=i)))
        """)
    )


@pytest.mark.parametrize(
    "body",
    [
        "xs.remove(xs[0] + 100 * (i > 5))",
        "xs[::20] = range(4 + i // 6)",
        "ys[i] = float('nan') if i == 6 else 0.5; ys.sort()",
        "xs.sort(key=lambda x: x + (xs[0] if i == 6 else 0))",
    ],
)
def test_errors_and_nans_are_left_to_python(body):
    assert run_both(each_step(body)).launches


def test_the_definitions_agree_with_the_standard_library():
    seeds = random.Random(0)
    for size in [*range(40), 90, 3000]:
        items = [(seeds.randrange(9), float(seeds.randrange(2))) for _ in range(size)]
        ours, theirs = items.copy(), items.copy()
        ordered.heapify(ours)
        heapq.heapify(theirs)
        for item in items[:50]:
            name = seeds.choice(["heappush", "heapreplace", "heappushpop"])
            assert getattr(ordered, name)(ours, item) is getattr(heapq, name)(theirs, item)
            assert ordered.heappop(ours) is heapq.heappop(theirs)
            assert ordered.bisect(True, items, item, 0, size, None) == bisect.bisect(items, item)
        assert [*map(id, ours)] == [*map(id, theirs)]
        for k in {0, min(size, 5), min(size, 6), size // 4, size // 2}:
            assert drawing.sample(random.Random(k), items, k) == random.Random(k).sample(items, k)


def test_deques_are_used_from_both_ends(only_thread):
    report = run_both(
        each_step(
            """
            window.append(ys[i])
            made = deque(xs[:i], 9)
            made.appendleft(i)
            log.append((float(np.mean(window)), made[-1], mixed(made), queue.popleft()))
            queue.extend(islice(made, 1))
            queue.appendleft(queue.pop())
            queue[0] += len(window)
            """,
            steps=40,
            setup="window, queue = deque(maxlen=7), deque(xs)",
        )
    )
    assert ("loop", 17) in report.regions


def test_a_deque_that_python_is_looping_over_notices_only_real_changes(only_thread):
    report = run_both("""
        from collections import deque
        queue = deque(range(5))
        for x in queue:
            for i in range(20):
                if x == 3 and i == 9:
                    queue.popleft()
                queue[0] += i
    """)
    assert report.launches and report.variables["x"] == 3


@pytest.mark.slow
def test_objects_are_picked_ranked_and_numbered_as_themselves(only_thread):
    compiled(
        each_step(
            """
            min(agents, key=lambda a: r.random()).wealth += next(ticket)
            agents.sort(key=lambda a: a.wealth)
            rng.shuffle(agents)
            agents.remove(rng.choice(agents))
            """,
            setup="class Agent:\n    def __init__(self, wealth): self.wealth = wealth\n"
            "agents, ticket, rng = [*map(Agent, xs)], count(3), np.random.default_rng(0)",
        )
        + "last = next(ticket)"
    )


def test_a_deep_copy_keeps_a_row_that_is_there_twice_as_one():
    body = """
        new = copy.deepcopy(grid)
        new[0][i] = i + 1
        log.append(new[1][i] + grid[0][i])
        grid[1] = grid[int(i < 2)]
    """
    assert run_both(each_step(body, 5, "grid = [*map(list, [xs[:5]] * 14)]")).launches


def test_a_deep_copy_of_a_dict_or_an_object_shares_nothing_with_it():
    compiled("""
        import copy
        class Plan:
            def __init__(self):
                self.weights, self.notes = np.ones(2), {"seen": [1], "size": (2, 3)}
        plan = Plan()
        plan.route = list(zip(range(100), range(100)))
        copy.copy(plan)
        for i in range(20):
            trial = copy.deepcopy(plan)
            trial.weights += i
            trial.route[i] = 0, 0
            trial.notes["seen"].append(i)
    """)


@pytest.mark.parametrize("twice", ["[a, a]", "{1: xs, 2: xs}", "{1: rows, 2: rows[3]}"])
def test_a_deep_copy_that_meets_an_object_twice_is_refused(twice):
    setup = "a, rows = np.ones(2), np.ones((20, 2)).tolist()"
    report = run_both(each_step(f"new = copy.deepcopy({twice})", setup=setup))
    assert Reason.ALIASING in report.reasons()


def test_a_list_of_a_fixed_length_is_sorted_before_any_check():
    compiled(each_step("xs.sort(); xs[i] += 5"))


def test_an_iterator_notices_that_its_list_shrinks_before_its_first_item():
    body = "log.append(next(zip(reversed(xs), range(xs.pop() + 1)), (7, 7))[0])"
    assert Reason.DATA_DEPENDENT_SHAPE in run_both(each_step(body)).reasons()


def test_a_set_cannot_be_reversed():
    report = run_both(each_step("log.append(sum(reversed(seen)))", setup="seen = set(xs)"))
    assert "is reversed" in str(report.refusals)


SHORTEST_PATHS = """
    import heapq, random
    r, n = random.Random(1), 60
    roads = [*map(lambda _: [(r.randrange(n), r.random()), (r.randrange(n), 0.5)], range(n))]

    def times_from(source):
        best = [math.inf] * len(roads)
        best[source], queue = 0.0, [(0.0, source)]
        while queue:
            time, place = heapq.heappop(queue)
            for other, minutes in roads[place]:
                if time + minutes < best[other]:
                    best[other] = time + minutes
                    heapq.heappush(queue, (best[other], other))
        return best

    totals = []
    for k in range(300):
        totals.append(sum(time for time in times_from(k % n) if time < math.inf))
"""


def test_dijkstras_algorithm_is_one_launch():
    assert ("loop", 20) in compiled(SHORTEST_PATHS).regions


def random_statement(r):
    """A change to one of two lists, which may be the same one, at positions that vary."""

    def position():
        return r.choice(["", "-i", str(r.randrange(-4, 5)), f"i * {r.randrange(90)} % 400 - 200"])

    def part(steps=("", ":-1", ":3", ":i % 3 + 1")):
        return f"{r.choice(['xs', 'zs'])}[{position()}:{position()}{r.choice(steps)}]"

    target = r.choice(["xs", "zs"])
    return r.choice([
        f"{part([''])} = {part()}", f"del {part([''])}", f"{target} += {part()}",
        f"{target} = {part()} + sorted({part()})", f"{target}.insert({position() or 0}, i)",
        f"bisect.insort({target}, i)", f"log.append({part()} <= {part()})",
    ])  # fmt: skip


@pytest.mark.parametrize("seed", range(4))
def test_random_changes_to_lists_leave_what_python_does(seed):
    r = random.Random(seed)
    body = "\n".join(random_statement(r) for _ in range(3))
    setup = f"xs *= 2\nzs = {r.choice(['xs', 'xs[:3]'])}"
    assert run_both(each_step(body, 4, setup)).launches
