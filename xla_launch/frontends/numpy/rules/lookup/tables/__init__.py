"""Dicts and sets of any size, on the lists of `rules.heap`.

- `table`: searching, adding and removing, through the hash table in `hashing`.
- `loaded`, `snapshots`: the script's own, and how a launch loads and commits them.
- `made`: those that the region makes.
- `nested`: those that are items, which are searched from the front.
"""
