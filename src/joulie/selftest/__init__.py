"""`joulie selftest`: proves on an idle node that its limits move its draw."""
