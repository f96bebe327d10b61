"""The simulated truth: hardware, physics, facility and workloads. No policy may see it."""
