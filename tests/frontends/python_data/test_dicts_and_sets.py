"""Dicts and sets that are searched and changed by keys which are known only at run time."""

import pytest

from tests.frontends.differential import compiled, run_both


def test_few_keys_are_compared_one_by_one():
    compiled("""
        import enum

        Kind = enum.Enum("Kind", "A B")

        class World:
            moves = {0: (-1, 0), True: (0, 1.5), 2.0: (1, "x")}

        mixed = {"a": 1, (1, "b"): 2.5, None: 3, Kind.B: 4, 0.1: 5, 3: np.float32(6)}
        actions, walls = {0: np.sin, 1: math.cos}, frozenset({(0, 1), (2, 2)})
        total, text = 0.0, "abc"
        for i in range(40):
            row, column = World.moves[i % 3]
            c, kind = text[i % 3], Kind.A if i % 2 else Kind.B
            total += mixed.get(c, 0) + mixed.get((i % 2, c), 0) + mixed.get(kind, 0)
            total += (np.float32(0.1 * i) in mixed) + (i / 2 in mixed) + actions[i % 2](i)
            total += ((row, i % 3) in walls) + (i in {1, 2, 30}) + len(mixed)
    """)


def test_large_tables_are_read():
    compiled("""
        sparse = {k * 1024 - 9000: k / 3 if k % 2 else k for k in range(500)}
        pairs = {(a, b): (ord(a), b + a) for a in "ACGTé" for b in "ACGT"}
        halves = {k / 2: str(k) for k in range(-20, 20)}
        words, text = {"GATT", "", "TACAG", *"abcdefghijklmnop"}, "GATTACAGé" * 9
        total = 0
        for i in range(70):
            total += sparse.get(i * 512 - 9000, -1) + (np.int8(i) in sparse)
            number, swapped = pairs.get((text[i], text[i + 1]), (0, "no"))
            name = halves[-0.0 * i] + halves[i % 9]
            total += number + (text[i : i + 4] in words) + (text[i : i + i % 7] in words)
    """)


def test_values_change_and_keep_their_types():
    compiled("""
        from collections import Counter, defaultdict

        plain, counter = dict.fromkeys(range(30), 0), Counter("abcabc")
        sums = defaultdict(float, {(k, k % 2): k for k in range(20)})
        same, text = plain, "abcd" * 20
        for i in range(60):
            plain[i % 20] += 0.5 if i % 7 == 3 else 1
            same[i % 9] = plain[i % 5] > 1
            counter[text[i]] += counter["z"] + 1
            sums[i % 25, i % 2] += i
    """)


def test_keys_come_and_go_in_order():
    compiled("""
        memo, seen, window = {}, set(), {k * 8 for k in range(5)}
        x = 1
        for i in range(300):
            x = x * 31 % 101
            if (x % 9, x % 5) not in seen:
                seen.add((x % 9, x % 5))
            memo[x % 40] = memo.get(x % 40, 0) + len(seen)
            if i % 3 == 0:
                last = memo.pop(x % 17, None)
            memo.setdefault(np.int64(x % 50), len(memo))
            window.add(x * 8)
            window.discard(i % 101 * 8)
    """)


def test_loops_go_over_dicts():
    compiled("""
        scores = {f"player {k}": k * 7 % 11 for k in range(20)}
        weights, few = {k: k / 2 for k in range(40)}, {"a": 1, "b": 2.5}
        for step in range(20):
            for name, score in scores.items():
                scores[name] = (score * 5 + step) % 13
            best = max(scores, key=scores.get)
            total = sum(weights.values())
            for key in few:
                few[key] += 1
        for key, weight in weights.items():
            weights[key] = weight * weights[39 - key]
    """)


def test_values_may_be_lists_and_arrays():
    compiled("""
        from collections import defaultdict

        graph = {(k, 0): [(k + j) % 20 for j in range(k % 4)] for k in range(20)}
        table, groups = {k: np.zeros(3) for k in range(20)}, defaultdict(list)
        for i in range(50):
            for other in graph[i % 20, 0]:
                table[other][i % 3] += 1 + table[i % 20].max()
            groups[i % 7].append(i)
    """)


def test_the_region_makes_dicts_and_sets():
    compiled("""
        from collections import Counter

        start, text = {f"team {k}": k for k in range(15)}, "the quick brown fox" * 3
        results = []
        for i in range(12):
            ratings, points = dict(start), dict.fromkeys(start, 0)
            seen, counts = {i}, Counter(text[i : i + 40])
            for j in range(20):
                seen.add(i * j % 13)
            for name in start:
                points[name] += ratings[name] * len(seen) % 7 + counts[text[i]]
            results.append(points)
    """)


@pytest.mark.parametrize("size", [3, 30])
@pytest.mark.parametrize("use", ["total += d[key]", "d[key] += 1"])
def test_a_missing_key_raises_in_its_iteration(size, use):
    report = run_both(f"""
        d, total = dict.fromkeys(range({size}), 1), 0
        for i in range(40):
            key = i % 3 if i < 33 else 99
            {use}
    """)
    assert report.launches


def test_a_dict_that_grows_under_a_loop_raises():
    report = run_both("""
        d = dict.fromkeys(range(20), 1)
        for step in range(30):
            for key in d:
                d[key + (step == 25)] = step
    """)
    assert report.launches
