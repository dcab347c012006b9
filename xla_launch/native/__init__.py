"""The C extension through which an executable calls NumPy's own loops, and its Python side."""
