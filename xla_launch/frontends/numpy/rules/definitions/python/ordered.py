"""Binary heaps and binary search. The items end up in the places that CPython gives them."""

from __future__ import annotations

from typing import Any


def rise(heap: list[Any], top: int, position: int, item: Any) -> None:
    """Put the item in the hole at `position`, or above it as far as `top`."""
    while position > top:
        above = (position - 1) // 2
        parent = heap[above]
        if not item < parent:
            break
        heap[position], position = parent, above
    heap[position] = item


def sink(heap: list[Any], top: int, item: Any) -> None:
    """Move the hole at `top` down along the smaller children, and let the item rise from there."""
    position, size = top, len(heap)
    while position < size // 2:
        child = 2 * position + 1
        if child + 1 < size and not heap[child] < heap[child + 1]:
            child += 1
        heap[position], position = heap[child], child
    rise(heap, top, position, item)


def heappush(heap: list[Any], item: Any) -> None:
    heap.append(item)
    rise(heap, 0, len(heap) - 1, item)


def heappop(heap: list[Any]) -> Any:
    smallest, last = heap[0], heap.pop()
    if heap:
        sink(heap, 0, last)
    return smallest


def heapreplace(heap: list[Any], item: Any) -> Any:
    smallest = heap[0]
    sink(heap, 0, item)
    return smallest


def heappushpop(heap: list[Any], item: Any) -> Any:
    return heapreplace(heap, item) if heap and heap[0] < item else item


def heapify(heap: list[Any]) -> None:
    for top in range(len(heap) // 2 - 1, -1, -1):
        sink(heap, top, heap[top])


def bisect(is_right: bool, items: Any, x: Any, low: int, high: int, key: Any) -> int:
    while low < high:
        middle = (low + high) // 2
        there = items[middle] if key is None else key(items[middle])
        if x < there if is_right else not there < x:
            high = middle
        else:
            low = middle + 1
    return low
