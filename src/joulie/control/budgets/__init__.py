"""Power budgets: ceilings for each node that keep the worst case of every budget within its limit.

`planner` is the entry. It describes each node by `ratings`, has the `allocator` turn those into
ceilings with the arithmetic of `shares`, and gives each budget its `status`.
"""
