"""Random numbers: the draws of `Generator`, `RandomState` and the standard library's `Random`.

A launch never touches the script's generator, which only the commit moves on. A trace draws from
each generator in one of three ways, which `streams` chooses:

- `tables`: a copy draws the numbers ahead, where their kinds and their order are known.
- `calls`: each draw is a library call of the real method, on a copy that the launch owns.
- `words`: the graph carries the state and decodes the common scalar draws from raw words, so a loop
  can be one kernel. Any other draw is a call that is given the state, and returns the next.

`numpy_methods` and `standard_library` hold the rules.
"""
