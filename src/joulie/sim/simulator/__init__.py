"""Serves the simulated world in wall time, beside a real API server."""
