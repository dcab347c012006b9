"""Dicts and sets of any size: a hash table of positions in a list of keys and one of values.

The lists are those of `rules.heap`, so keys and values keep their types and their identity. A new
entry goes at the end of both. A removed one stays there, and is marked until the launch ends.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from xla_launch.frontends.numpy.rules.heap import items, lists
from xla_launch.frontends.numpy.rules.heap.lists import ListRef
from xla_launch.frontends.numpy.rules.lookup import keys, strings
from xla_launch.frontends.numpy.rules.lookup.entries import Changeable, Found, Part
from xla_launch.frontends.numpy.rules.lookup.keys import Key, Layout
from xla_launch.frontends.numpy.rules.lookup.tables import hashing
from xla_launch.frontends.numpy.rules.lookup.tables.hashing import HashTable
from xla_launch.frontends.numpy.state import paths
from xla_launch.frontends.numpy.state.scope import Scope
from xla_launch.frontends.numpy.state.tables.references import ItemString
from xla_launch.frontends.numpy.state.trace import Trace, type_of
from xla_launch.frontends.numpy.symbolic.emitter import INT, Condition
from xla_launch.frontends.numpy.symbolic.hints import Restart
from xla_launch.frontends.numpy.symbolic.integers import Index
from xla_launch.frontends.numpy.symbolic.refusal import (
    Refused,
    aliasing,
    unsupported_type,
    would_raise,
)
from xla_launch.frontends.numpy.symbolic.values import (
    Buffer,
    HostValue,
    IterableValue,
    TupleValue,
    Value,
)

if TYPE_CHECKING:
    from xla_launch.frontends.numpy.dispatch.transaction.outputs import Getter
    from xla_launch.frontends.numpy.dispatch.transaction.rebuilding import Rebuilder

DICTS = (dict, defaultdict, Counter)
SETS = (set, frozenset)


class Plan:
    """What earlier attempts at a trace have learnt of a table."""

    layout: Layout | None = None
    grows = shrinks = False

    def require(self, **facts: object) -> None:
        """Trace again, unless these facts were known from the start."""
        if any(getattr(self, name) != fact for name, fact in facts.items()):
            vars(self).update(facts)
            raise Restart


class Storage:
    """The buffers that a table has apart from its lists.

    - `hash_table`: None until a key is sought.
    - `removed`: for each entry 0, or else the number of entries at the time when it was removed.
    - `removals`: how many are marked there.
    - `walks`: the bodies of the loops over it, in which Python allows no new key.
    - `additions`: the number of places so far that add a key.
    """

    def __init__(self, t: Trace, plan: Plan) -> None:
        self.plan = plan
        self.hash_table: HashTable | None = None
        self.removed: Buffer | None = None
        self.removals = t.new_counter() if plan.shrinks else None
        self.walks: list[Scope] = []
        self.additions = 0


class Table(Changeable):
    """A dict or a set. Its subclasses say where it comes from."""

    kind: type

    def __init__(self, storage: Storage) -> None:
        self.storage, self.plan = storage, storage.plan
        # The positions of the keys that a loop over it has given, which need no search.
        self._visited: dict[Value, tuple[Scope, Index]] = {}
        # The positions that a check has shown to exist, each with the predicate of its path.
        self._checked: set[tuple[Index, Condition]] = set()

    def base(self, t: Trace) -> Index:
        return 0

    def key_list(self, t: Trace) -> ListRef:
        raise NotImplementedError

    def value_list(self, t: Trace) -> ListRef:
        raise NotImplementedError

    def count(self, t: Trace) -> Index:
        """The number of entries, with those that were removed."""
        return lists.length(t, self.key_list(t))

    def capacity(self, t: Trace) -> int:
        return lists.capacity(t, self.key_list(t))

    def _open(self, t: Trace, layout: Layout) -> list[Buffer]:
        """Make the buffers of the hash table."""
        return [*map(t.hidden_buffer, hashing.types_of(self.capacity(t), layout.width))]

    def _note_change(self, t: Trace) -> None:
        pass

    def _allow_addition(self, layout: Layout) -> None:
        """Refuse a new key of this layout, if a commit could not add it."""

    def size(self, t: Trace) -> Index:
        count, removals = self.count(t), self.storage.removals
        self._require_storage(t)
        return t.ints.subtract(count, t.contents(removals)) if removals else count

    def _require_storage(self, t: Trace) -> None:
        """Make sure that the marks in the storage are this table's."""

    def _search(self, t: Trace, key: Value) -> tuple[HashTable, Key]:
        """The hash table, which is made on first use, and the key's words in it."""
        storage = self.storage
        layout = self.plan.layout = self.plan.layout or self._first_layout(t, key)
        if not storage.hash_table:
            if self.plan.shrinks:
                storage.removed = t.hidden_buffer(type_of(INT, [self.capacity(t) + 1]))
            rows, heads = self._open(t, layout)
            storage.hash_table = HashTable(rows, heads, storage.removed)
        return storage.hash_table, keys.key_of(t, key, layout)

    def _first_layout(self, t: Trace, key: Value) -> Layout:
        return keys.layout_for(t, key)

    def position(self, t: Trace, key: Value) -> Index:
        """The position of the key's entry, which is negative if it has none."""
        scope, position = self._visited.get(key, (None, 0))
        if scope in t.scopes() and keys.is_hashed_natively(t, key):
            return position
        hash_table, words = self._search(t, key)
        return hash_table.find(t, words, self.base(t))

    def find(self, t: Trace, key: Value) -> Found:
        k = self.position(t, key)
        return Found(t.ints.less(-1, k), partial(self._read, t, k))

    def _read(self, t: Trace, position: Index) -> Value:
        return lists.get(t, self.value_list(t), t.ints.maximum(position, 0))

    def get(self, t: Trace, key: Value) -> Value:
        self._checked.add((self.position(t, key), t.path.condition))
        return super().get(t, key)

    def put(self, t: Trace, key: Value, value: Value | None) -> None:
        k = self.position(t, key)

        def replace() -> None:
            if value is not None:
                self._note_change(t)
                lists.put(t, self.value_list(t), t.ints.maximum(k, 0), value)

        if self._checked & {(k, True), (k, t.path.condition)}:
            t.deopt_if(t.ints.less(k, 0), "the key is missing")
            replace()
        else:
            self._add_or(t, key, lambda: value, replace)

    def setdefault(self, t: Trace, key: Value, default: Callable[[], Value]) -> Value:
        return self._read(t, self._add_or(t, key, default, lambda: None))

    def _add_or(self, t: Trace, key: Value, value: paths.Arm, otherwise: paths.Arm) -> Index:
        """Add an entry if the key has none, and return the key's position from then on."""
        ints, k = t.ints, self.position(t, key)
        if (is_absent := ints.less(k, 0)) is False:
            otherwise()
            return k
        self.plan.require(grows=True)
        (hash_table, words), end = self._search(t, key), self.count(t)
        heads = t.contents(hash_table.heads)

        def add() -> None:
            new = value()
            if t.contents(hash_table.heads) is not heads:
                raise aliasing("the default of a dict changes that dict", "only return the value")
            self._add(t, key, new)

        paths.branch(t, is_absent, add, otherwise)
        if t.contents(hash_table.heads) is heads:  # Python adds the entries.
            return k
        k = ints.maximum(ints.select(is_absent, end, k), 0)
        hash_table.remember(t, words, k)
        return k

    def _add(self, t: Trace, key: Value, value: Value | None) -> None:
        assert self.plan.layout
        if any(scope in self.storage.walks for scope in t.scopes()):
            raise _grows_in_loop()
        layout = keys.widened(self.plan.layout, keys.layout_for(t, key))
        self._allow_addition(layout)
        self.storage.additions += 1
        self.plan.require(layout=layout)
        (hash_table, words), end = self._search(t, key), self.count(t)
        t.deopt_if(t.g.negate(words.fits), "the key is a NaN, or a very long string")
        if isinstance(key, strings.Computed | ItemString):
            key = strings.as_characters(t, key, layout.width)
        self._note_change(t)
        entry = [(self.key_list(t), key), *([(self.value_list(t), value)] if value else [])]
        _append_all(t, entry)
        hash_table.add(t, words, self.base(t), end)
        self._mark(t, end, 0)

    def remove(self, t: Trace, key: Value) -> None:
        self.plan.require(shrinks=True)
        self._note_change(t)
        assert self.storage.removals
        self._mark(t, self.position(t, key), self.count(t))
        t.advance(self.storage.removals, 1)

    def _mark(self, t: Trace, position: Index, mark: Index) -> None:
        if removed := self.storage.removed:
            at = t.ints.select(t.path.condition, position, removed.type.size - 1)
            new = t.g.reshape(t.g.symbol(mark), [1])
            t.write(removed, t.g.update_slice(t.contents(removed), new, [at]))

    def marks_getter(self, rebuilder: Rebuilder) -> Getter:
        """Return the getter of each entry's mark in `removed`, or of None if it has no marks."""
        if not self.storage.removed:
            return lambda results: None
        t, outputs = rebuilder.t, rebuilder.outputs
        self._require_storage(t)
        marks, count = (
            outputs.array(t.contents(self.storage.removed)),
            outputs.number(self.count(t)),
        )
        return lambda results: marks(results)[: count(results)]

    def iterate(self, t: Trace, part: Part) -> IterableValue:
        if self.plan.shrinks or (self.kind in SETS and self.plan.grows):
            change = "loses entries" if self.plan.shrinks else "gains items"
            raise unsupported_type(
                f"a loop goes over a {self.kind.__name__} that {change} in the same code",
                "keep its keys in a list too, and loop over that",
            )
        storage, outer, additions = self.storage, t.scope, self.storage.additions
        count = self.count(t)
        if isinstance(count, int):  # An unrolled loop would have no scope to tell it by.
            count = t.ints.bounded(t.g.op("Maximum", t.g.symbol(count), t.g.symbol(0)), (0, count))

        def item(k: Index) -> Value:
            if storage.additions != additions:
                raise _grows_in_loop()
            if t.scope is not outer:
                storage.walks.append(t.scope)
            if part == "values":
                return self._read(t, k)
            key = lists.get(t, self.key_list(t), k)
            if not isinstance(key, HostValue) and t.path.condition is True:
                self._visited[key] = t.scope, t.ints.maximum(k, 0)
            return key if part == "keys" else TupleValue((key, self._read(t, k)))

        return IterableValue(count, item)


def _append_all(t: Trace, entry: Sequence[tuple[ListRef, Value]]) -> None:
    """Append each item to its list. One restart learns the room and the types of all lists."""
    try:
        for own, item in entry:
            lists.append(t, own, item)
    except Restart:
        for own, item in entry:
            with suppress(Restart, Refused):
                items.encode(t, own.table, None, [item])
            with suppress(Restart, Refused):
                lists.append(t, own, item)
        raise


def _grows_in_loop() -> Refused:
    return would_raise("a dict gains a key while a loop goes over it")
