"""Consolidation: empties whole nodes by evicting their pods, so that those nodes can sleep.

`movable` says which pods may go, and `search` simulates their moves. `planner` chooses the nodes,
and `evictor` takes each through the `steps` from its taint to its last eviction.
"""
