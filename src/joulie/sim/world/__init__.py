"""The simulated world: hardware, physics, facility and workloads. No policy may import it."""
