"""The `adaptive` policy: the least energy inside a stated slowdown.

Each pass of `policy` runs a `scheduling` simulation to learn which nodes pods need, sizes the
performance `pool`, and chooses the `limits` of the other nodes. `placement` is its scorer.
"""
