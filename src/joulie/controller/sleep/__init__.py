"""Powers nodes off and on through their BMCs. `joulie release` uses the same `PowerSwitch`."""
