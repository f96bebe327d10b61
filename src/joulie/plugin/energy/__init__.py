"""`kubectl joulie energy`: who used how much, from the stored EnergyAccounts.

`stored` lists the accounts that a `query` needs, `sums` adds them up, and the `report` holds the
result. `wording` puts it in words for the four forms: `document`, `terminal`, `sheet` and `page`.
"""
