"""Who wins the league? Seasons are simulated from Elo ratings that move with every match."""

import random
from collections import Counter
from itertools import permutations

random.seed(31)
start = {f"team {letter}": 1500 + 12 * rank for rank, letter in enumerate("ABCDEFGHIJKLMNOPQR")}
teams = list(start)


def play(ratings, points, home, away):
    expected = 1 / (1 + 10 ** ((ratings[away] - ratings[home] - 60) / 400))
    roll = random.random()
    if roll < expected - 0.12:
        score = 1.0
        points[home] += 3
    elif roll < expected + 0.12:
        score = 0.5
        points[home] += 1
        points[away] += 1
    else:
        score = 0.0
        points[away] += 3
    ratings[home] += 20 * (score - expected)
    ratings[away] -= 20 * (score - expected)


titles = Counter(dict.fromkeys(teams, 0))
for _ in range(20000):
    ratings = dict(start)
    points = dict.fromkeys(teams, 0)
    for home, away in permutations(teams, 2):
        play(ratings, points, home, away)
    titles[max(points, key=points.get)] += 1

for team, count in titles.most_common(3):
    print(team, count)
