"""`kubectl joulie energy`: who used how much, from the stored EnergyAccounts.

`stored` lists the accounts that a `query` needs, `sums` adds them up, and the `report` holds the
result. `document`, `terminal`, `spreadsheet` and `web_page` are its four forms, which share their
`wording`. `recent` is the line in `status`.
"""
