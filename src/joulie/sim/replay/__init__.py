"""Runs the policies against the simulated world in virtual time."""
