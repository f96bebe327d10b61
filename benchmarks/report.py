"""Prints measured figures beside their targets.

A benchmark calls `leave_no_process_behind()` before anything else, so that no process outlives it,
and ends with `Scoreboard.finish()`, which fails if a target was missed.
"""

import sys


class Scoreboard:
    def __init__(self, title):
        self._missed = False
        print(f"\n{title}", flush=True)

    def note(self, name, value, unit=""):
        print(f"  {name:<58} {value:>10.5g} {unit}", flush=True)

    def at_most(self, name, value, target, unit=""):
        self._check(name, value, unit, f"at most {target:g}", value <= target)

    def at_least(self, name, value, target, unit=""):
        self._check(name, value, unit, f"at least {target:g}", value >= target)

    def _check(self, name, value, unit, target, met):
        self._missed |= not met
        self.note(name, value, f"{unit:<8} {target:<16} {'ok' if met else 'MISSED'}")

    def finish(self):
        sys.exit(int(self._missed))
