"""Everything that is not real: simulated hardware, workloads and clusters.

Only the command line imports this package, so production code knows only what a real cluster
would tell it.
"""
