"""The rules for the dicts and lists of a fixed structure that a region makes."""
