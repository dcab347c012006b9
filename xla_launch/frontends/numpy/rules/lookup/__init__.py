"""Strings, enum members, and the dicts and sets that are looked up by a run-time key."""
