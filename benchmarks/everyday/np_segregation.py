"""Schelling's model of segregation: households move until enough neighbours are like them."""

import random

random.seed(32)
size, wanted = 60, 0.72
city = [[random.choice([None, 1, 1, 1, 2, 2, 2]) for _ in range(size)] for _ in range(size)]
empty = [(r, c) for r in range(size) for c in range(size) if city[r][c] is None]


def similarity(r, c):
    same = total = 0
    for dr in (-1, 0, 1):
        for dc in (-1, 0, 1):
            neighbour = city[(r + dr) % size][(c + dc) % size]
            if (dr, dc) != (0, 0) and neighbour is not None:
                total += 1
                same += neighbour == city[r][c]
    return same / total if total else 1.0


moves = []
for _ in range(700):
    moved = 0
    for r in range(size):
        for c in range(size):
            if city[r][c] is not None and (similarity(r, c) < wanted or random.random() < 0.01):
                k = random.randrange(len(empty))
                row, column = empty[k]
                city[row][column], city[r][c] = city[r][c], None
                empty[k] = (r, c)
                moved += 1
    moves.append(moved)

scores = [similarity(r, c) for r in range(size) for c in range(size) if city[r][c] is not None]
print(f"{moves[0]} moves at first, {moves[-1]} at last, similarity {sum(scores) / len(scores):.4f}")
