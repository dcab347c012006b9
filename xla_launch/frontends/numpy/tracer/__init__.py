"""Stage 2: abstract interpretation of a region's syntax tree. It never runs the user's code.

`statements`, `expressions`, `calls`, `attributes`, `loops` and `comprehensions` are one recursive
descent, and so import each other. They call each other only through the module, at run time.
"""
