"""Simulated BMCs: nodes that are switched off and on through Redfish."""
