"""Drives a trace through the cluster as pods or Jobs, and keeps account of it."""
