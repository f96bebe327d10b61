"""What the engine asks of the controller, the agents and the extender, in virtual time."""

import math

import numpy as np

from joulie.api.pods import Demand
from joulie.api.units import Seconds
from joulie.control.columns import Flags, Ints
from joulie.sim.replay.scheduler import Request


class Loop:
    """Keeps the time of the regular passes, and by itself does nothing. Nodes are in name order."""

    def __init__(self, nodes: int, interval_s: Seconds, longest_timer_s: Seconds) -> None:
        self.untainted: Flags = np.ones(nodes, dtype=bool)
        # Long enough for the policy to show its next move.
        self.settling_s = longest_timer_s + 3 * interval_s
        self._interval_s = interval_s
        self._passes = 0
        self._plan_changed_s: Seconds = 0.0

    @property
    def next_pass_s(self) -> Seconds:
        return self._passes * self._interval_s

    def skip_quiet(self, since_s: Seconds, until_s: Seconds) -> None:
        """Leave out passes that would only repeat the last, while no job comes or goes."""
        if self.next_pass_s > max(since_s, self._plan_changed_s) + self.settling_s:
            resume = math.floor((until_s - self.settling_s) / self._interval_s)
            self._passes = max(self._passes, resume)

    def reconcile(self) -> list[int]:
        """Do what is due at `next_pass_s`. Returns the nodes that more pods may now use."""
        self._passes += 1
        return []

    def pod_created(self, request: Request) -> None: ...

    def pod_refused(self) -> None: ...

    def pod_bound(self, request: Request, row: int) -> None: ...

    def pod_ended(self, request: Request, row: int) -> None: ...

    def admits(self, rows: Ints, pod: Demand) -> Flags:
        return np.ones(len(rows), dtype=bool)

    def priorities(self, rows: Ints, pod: Demand) -> Ints:
        return np.zeros_like(rows)
