"""Reads the workloads' signals and their use of GPUs, and reports on each WorkloadPolicy."""
