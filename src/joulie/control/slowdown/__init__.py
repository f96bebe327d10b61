"""Keeps each GPU workload within its slowdown limit: by a bound, or by measuring its signal.

A clock ceiling is reckoned here by its *cut*, the logarithm of the top clock over the ceiling, and
a slowdown by its *loss*, the logarithm of the time taken over the time without limits. Both are
close to the plain fractions, and work that follows the clock fully has a loss equal to the cut.
"""
