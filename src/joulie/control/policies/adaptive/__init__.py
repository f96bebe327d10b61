"""The `adaptive` policy: the least energy inside a stated slowdown.

Each pass of `policy` runs a `scheduling` simulation to learn which nodes the pending pods and the
`spare` room need, sizes the performance `pool`, and chooses the `limits` of the other nodes. That
simulation and the extender's `scorer` both go by the cost in `placement`.
"""
