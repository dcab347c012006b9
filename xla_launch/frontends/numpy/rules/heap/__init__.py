"""Operations on the objects in tables (see `state.tables`).

- `references`: which of the script's objects are kept in tables, and their identity.
- `moving`: how an array or an instance that the region has made gets into a table.
- `items`: converting between values and columns.
- `lists`: the primitives of lists, on which their methods and the built-ins are written.
- `vectors`: a list as the data of an array.
- `instances`: attributes.
"""
