"""Explanations of a run, by source line."""
