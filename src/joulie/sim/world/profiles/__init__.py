"""Hardware profiles, and the cluster specs that arrange them into a fleet."""
