"""Power budgets: ceilings for each node that keep the worst case of every budget within its limit.

`members` describes a node, `books.BudgetAllocator` turns members into ceilings and follows their
confirmations, and `allocation` is its arithmetic. On the node, `cards` divides a ceiling.
"""
