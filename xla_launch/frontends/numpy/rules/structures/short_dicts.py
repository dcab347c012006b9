"""See `rules.lookup.dicts`."""
