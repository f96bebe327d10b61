"""The energy accounts of a live cluster: their rates, their metrics, and keeping them."""
