"""The NumPy front end: it compiles hot regions of source, and real arrays stay real."""
