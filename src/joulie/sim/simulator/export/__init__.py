"""Tells the world outside of the emulated nodes: OTLP, event logs and look-alike exporters."""
