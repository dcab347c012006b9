"""Looking inside built-in iterators, to tell the tracer what an unused one will go over.

A description is a tuple of a kind and its parts, which `dispatch.loop_items` reads.
"""

from __future__ import annotations

import ast
import gc
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice, repeat
from math import comb, perm, prod
from operator import is_, length_hint
from typing import Any

MAX_ITEMS = 1 << 60
# `itertools.count` is taken to be a range of this length, which no loop lives to finish.
ENDLESS = 1 << 52

# The flag of a class that is written in C.
_IMMUTABLE_TYPE = 1 << 8
_POINTER_BYTES = (None,).__sizeof__() - ().__sizeof__()
_FORWARD = frozenset({
    "iterator", "list_iterator", "range_iterator", "str_ascii_iterator", "str_iterator",
    "tuple_iterator",
})  # fmt: skip
_BACKWARD = frozenset({"list_reverseiterator", "reversed"})
_VIEWS = {"dict_keyiterator": "keys", "dict_valueiterator": "values", "dict_itemiterator": "items"}
_DICTS = (dict, defaultdict, Counter)
_COLLECTIONS: tuple[type, ...] = (
    *_DICTS,
    set,
    frozenset,
    type({}.keys()),
    type({}.values()),
    type({}.items()),
)
_SELECTIONS: dict[str, Callable[[int, int], int]] = {
    "combinations": comb,
    "combinations_with_replacement": lambda n, r: comb(max(n + r - 1, 0), r),
    "permutations": perm,
}


def is_sequence(value: Any) -> bool:
    if type(value) is range:
        return not value[MAX_ITEMS:]
    is_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    return bool(value.ndim) if is_array else type(value) in (list, tuple, str)


def is_collection(value: Any) -> bool:
    """Whether `iter(value)` runs no code of the script's, and gives an iterator to describe."""
    return is_sequence(value) or type(value) in _COLLECTIONS


class Sources:
    """The innermost iterators that a description has found, for a loop with these `variables`.

    - `counted`: those that tell how many items they have left.
    - `totals`: how many items each has at first, beginning with those.
    """

    def __init__(self, variables: Mapping[str, Any]) -> None:
        self._variables = variables
        self.counted: list[Iterator[Any]] = []
        self.totals: list[int] = []
        self._keyed: list[tuple[Any, Any]] = []

    def are_in_order(self, position: int) -> bool:
        """Whether each dict or set has at `position` and beyond what its iterator has left.

        It need not, if the loop has removed one key and added another.
        """
        for iterator, view in self._keyed:
            if length_hint(iterator) != len(view) - position:
                return False
            try:
                left = iterator.__reduce__()[1][0]
            except RuntimeError:  # Python raises this too, but only after the last item.
                return False
            expected: Iterator[Any] = islice(view, position, None)
            if type(iterator).__name__ == "dict_itemiterator":
                left, expected = chain.from_iterable(left), chain.from_iterable(expected)
            if not all(map(is_, left, expected)):
                return False
        return True

    def describe(self, iterator: Any, expression: ast.expr | None) -> Any:
        """What an unused iterator goes over, or None. `expression` is the code that gave it."""
        kind = type(iterator)
        if kind in (enumerate, zip):
            state = iterator.__reduce__()[1]
            codes = self._arguments(expression, kind)
            inner = [self.describe(x, next(codes)) for x in (state if kind is zip else state[:1])]
            if any(part is None for part in inner):
                return None
            return ("zip", *inner) if kind is zip else ("enumerate", inner[0], state[1])
        if type(kind) is not type or not kind.__flags__ & _IMMUTABLE_TYPE:
            return None
        if kind.__module__ == "itertools":
            # These do not tell how far they are, so nothing but the loop may hold one.
            return self._of_itertools(iterator) if self._makes(expression, kind) else None
        description = self._of_builtin(iterator) if kind.__module__ == "builtins" else None
        if description is None or any(iterator is x for x in self.counted):
            return None
        self.totals.insert(len(self.counted), length_hint(iterator))
        self.counted.append(iterator)
        return description

    def _makes(self, expression: ast.expr | None, kind: type) -> bool:
        """Whether the expression calls the class. A name that is no global must be its own."""
        variables = self._variables
        match expression:
            case ast.Call(ast.Name(name)):
                return variables[name] is kind if name in variables else name == kind.__name__
            case ast.Call(ast.Attribute(ast.Name(module), name)) if name == kind.__name__:
                if module in variables:
                    return variables[module] is sys.modules.get(kind.__module__)
                return module == kind.__module__
        return False

    def _arguments(self, expression: ast.expr | None, kind: type) -> Iterator[ast.expr | None]:
        """Yield the code of each argument, if the expression plainly calls the class, then None."""
        if isinstance(expression, ast.Call) and self._makes(expression, kind):
            has_star = any(isinstance(x, ast.Starred) for x in expression.args)
            yield from () if has_star else expression.args
        yield from repeat(None)

    def _of_builtin(self, iterator: Any) -> Any:
        name = type(iterator).__name__
        if name in _FORWARD or name in _BACKWARD:
            _, (items,), *position = iterator.__reduce__()
            if not is_sequence(items):
                return None
            if name in _FORWARD:
                return None if any(position) else ("items", items)
            return ("reversed", items, len(items)) if position == [len(items) - 1] else None
        if name not in _VIEWS and name != "set_iterator":
            return None
        held: Any = next(iter(gc.get_referents(iterator)), None)
        if type(held) not in _COLLECTIONS or length_hint(iterator) != len(held):
            return None
        self._keyed.append(
            (iterator, getattr(dict, _VIEWS[name])(held) if name in _VIEWS else held)
        )
        return ("view", held, _VIEWS[name]) if name in _VIEWS else ("items", held)

    def _of_itertools(self, iterator: Any) -> Any:
        name = type(iterator).__name__
        if name == "count":
            numbers = [x for x in gc.get_referents(iterator) if x is not type(iterator)]
            if not all(type(x) is int and abs(x) <= ENDLESS for x in numbers):
                return None
            start, step, *_ = *map(int, repr(iterator)[len("count(") : -1].split(",")), 1
            if not 0 < abs(step) < 100 or abs(start) > ENDLESS:
                return None
            self.totals.append(ENDLESS)
            return "items", range(start, start + step * ENDLESS, step)
        # It holds its pools, and from its first item on also its last result.
        held = [x for x in gc.get_referents(iterator) if type(x) is tuple]
        if len(held) != 1 or not (name == "product" or name in _SELECTIONS):
            return None
        if name == "product":
            pools = {id(pool): _simplified(pool) for pool in held[0]}
            total, parts = prod(map(len, held[0])), [pools[id(pool)] for pool in held[0]]
        else:
            # Only its size tells the length of its tuples. A permutation also orders the pool.
            indices = (iterator.__sizeof__() - type(iterator).__basicsize__) // _POINTER_BYTES
            length = indices - len(held[0]) if name == "permutations" else indices
            total, parts = _SELECTIONS[name](len(held[0]), length), [_simplified(held[0]), length]
        self.totals.append(total)
        return (name, *parts) if total < MAX_ITEMS else None


def _simplified(pool: tuple[Any, ...]) -> range | list[Any]:
    """The pool as a range if it is one, which needs no table, and otherwise as a list."""
    if len(pool) > 1 and set(map(type, pool)) == {int} and (step := pool[1] - pool[0]):
        counted = range(pool[0], pool[0] + step * len(pool), step)
        if pool == tuple(counted):
            return counted
    return list(pool)
