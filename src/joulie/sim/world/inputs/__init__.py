"""Reads users' fleets and traces, telling each format by its content."""
