"""Calls out of an executable, and the memory layouts that they present to NumPy."""
