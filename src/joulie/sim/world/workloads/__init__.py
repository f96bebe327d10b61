"""Scenarios, and the jobs that they generate or draw from a trace."""
