"""Library functions written again in plain NumPy, so that they are traced like the script's code.

A *definition* serves a function that spends more time on its own checks than on arithmetic. `table`
finds it, `comparison` runs it beside the real function on samples, and `applying` has the tracer
inline it. If it differs or is refused, the real function is called out: see `calling`.

To write one, put it in the module for its topic, under `@defines(target)`:

- Take the target's parameters under their real names, and leave out those that are not covered.
- Make the target's arithmetic in the target's order, for the same bits, dtype and memory order.
- `require` what it does not cover. It may warn or raise wherever it likes, since Python then calls
  the target. It must never be silent where the target is not.
- Branch only on types, shapes and options. For data, use `np.where`.
- Where versions of a library differ, write one for each. The first that agrees is used.
"""
