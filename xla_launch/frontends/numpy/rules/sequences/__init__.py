"""What Python's built-ins and standard library do with lists and iterables.

A rule here checks the arguments, and leaves any loop to a function of `definitions.python`.
"""
