"""Strings, enum members, and the dicts, sets and tuples that are looked up by a run-time key.

- `strings`, `numerals`: any string as a length and its letters. `string_rules` builds on that.
- `keys`: any key as words, which are equal exactly when the keys are.
- `entries`: what a dict or a set offers, whether it is `small` or one of the `tables`.
- `dicts`, `sets`, `enums`, `tuples`: their operators and methods.
"""
