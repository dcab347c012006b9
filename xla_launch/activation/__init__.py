"""Brings the engine into a running program: hooks, outputs and the Python API."""
