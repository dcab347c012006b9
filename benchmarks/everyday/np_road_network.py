"""How central is each junction? Dijkstra's algorithm from every one, on a town's street grid."""

import heapq

import numpy as np

rng = np.random.default_rng(33)
side = 42
roads = {junction: [] for junction in range(side * side)}
for junction in roads:
    row, column = divmod(junction, side)
    for other in [junction + 1] * (column < side - 1) + [junction + side] * (row < side - 1):
        minutes = float(rng.uniform(0.5, 3))
        roads[junction].append((other, minutes))
        roads[other].append((junction, minutes))


def travel_times(source):
    best = [float("inf")] * len(roads)
    best[source] = 0.0
    queue = [(0.0, source)]
    while queue:
        time, junction = heapq.heappop(queue)
        if time > best[junction]:
            continue
        for other, minutes in roads[junction]:
            if time + minutes < best[other]:
                best[other] = time + minutes
                heapq.heappush(queue, (time + minutes, other))
    return best


closeness = [len(roads) / sum(travel_times(junction)) for junction in roads]
print(f"most central {divmod(int(np.argmax(closeness)), side)}, closeness {max(closeness):.5f}")
