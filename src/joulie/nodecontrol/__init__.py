"""The decisions about one node, as functions without I/O.

The agent, the guard and replay's model of an agent share them. They do without numpy, so that
what runs on every node stays small.
"""
