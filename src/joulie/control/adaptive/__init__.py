"""The `adaptive` policy: the least energy inside a stated slowdown.

The controller calls `plan.plan` with a `snapshot.Nodes`, a `snapshot.Pods` and the last
`state.State`, and stores the new state in the twins. The extender filters as under any policy,
and answers with `placement.priorities`. `hardware.Hardware.of` describes the fleet for both.
"""
