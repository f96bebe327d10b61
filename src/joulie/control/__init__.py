"""Every decision, as pure functions: a snapshot and the time go in, a plan comes out."""
