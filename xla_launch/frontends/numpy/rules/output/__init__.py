"""Effects: output that a launch collects, and that Python replays as it commits.

`texts` keeps a formatted string as the call that makes it, and `formatting` has the rules that make
one. `effects` records one effect, which at the commit becomes a few operations on a stream. Their
rules are in `streams` (`print`, `write` and `csv`), `log_messages` and `progress_bars`, which
`callees` loads.
"""
