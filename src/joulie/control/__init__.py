"""The control core: every decision about a cluster, with no I/O and no clock.

Two drivers use it, the live services and replay. Each keeps a `state.ClusterState` up to date, asks
`planner.Planner` and `budgets.planner.BudgetPlanner` what the nodes should do, and asks
`scheduler_plugin.SchedulerPlugin` where pods should go. `registry` names the policies.
"""
