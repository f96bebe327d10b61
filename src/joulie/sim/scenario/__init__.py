"""Runs a scenario in a sandbox, in wall time, and judges the outcome."""
