"""Exports the emulated nodes' figures: as OTLP, as event logs and as look-alike exporters."""
