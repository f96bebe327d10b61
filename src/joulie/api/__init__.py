"""The Kubernetes kinds, labels, units and hardware catalogue that every other package shares."""
