"""Tables: the graph's own heap, for lists and their items when positions vary at run time.

A table holds lists of one kind, arrays of one type, or instances of one class, each in a row. An
object is referred to by its *handle*, the number of its row, so aliases are right by construction.
The first rows are loaded from the script's objects, and the rest are allocated in order.

- `layouts`: the types of items, and their columns.
- `schema`: the type and the size of each table, which restarts and later traces inherit.
- `survey`: infers the schema from the script's objects.
- `storage`: one trace's tables, as buffers.
- `references`: the values that refer to rows.
"""
