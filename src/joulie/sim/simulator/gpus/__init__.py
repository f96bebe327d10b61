"""Simulated GPU fleets: GPUPools become devices for the scheduler, and DCGM series."""
