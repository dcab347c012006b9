"""Calling a pure library function from inside a compiled region, with no rule for it.

`reviewed` lists what is pure, and `purity` finds a callable in those lists. `library_calls` emits
the call: `arguments` says how its arguments are rebuilt from tensors, and `trials` runs it on
stand-ins to learn the type of its `results`. `objects` covers the methods and operators of sparse
matrices, interpolators and the like, and `native_ufuncs` the calls that need no Python.
"""
