"""The loops of Python's own functions and methods, in plain Python, for the tracer to inline.

The rules in `sequences` call them. Each makes the comparisons and calls that CPython makes, in the
same order, so one text serves every kind of list and of item.
"""
