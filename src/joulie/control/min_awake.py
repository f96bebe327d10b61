"""Keeps awake the nodes that the operator has asked for, whatever the policy needs."""

import math

import numpy as np

from joulie.api.taints import configured_taints
from joulie.api.units import DAY
from joulie.config.hours import MinAwake
from joulie.control.nodes import NodeInfo
from joulie.control.policy import AwakeDemand
from joulie.control.settings import SleepSettings
from joulie.control.state import ClusterState


class AwakeMinimum:
    """Adds nodes to a policy's demand until each entry of `SLEEP_MIN_AWAKE` has its number.

    A window begins `SLEEP_TIMEOUT` early, so that its nodes have booted when it opens.
    """

    def __init__(self, state: ClusterState, settings: SleepSettings) -> None:
        self.stable_until = math.inf  # when the next window begins or ends
        self._state = state
        self._entries = settings.min_awake
        self._lead = settings.timeout

    def added_to(self, demand: AwakeDemand, now: float) -> AwakeDemand:
        """The demand with those nodes. Nodes that stay on anyway count first."""
        self.stable_until = math.inf
        if not (entries := [entry for entry in self._entries if self._applies(entry, now)]):
            return demand
        table = self._state.table
        staying = (table.occupied > 0) | (table.may_sleep == 0)
        staying[table.rows_of([*demand.spare, *demand.pending])] = True
        off = np.array([info.down and info.sleep.phase != "waking" for info in table.nodes])
        closed = np.array([self._is_closed(info) for info in table.nodes])
        kept = set(demand.spare)
        for entry in entries:
            rows = (
                table.matcher.passing(entry.selector.requirements) & (table.takes_pods > 0)
            ).nonzero()[0]
            order = np.lexsort((table.model.idle_w[rows], off[rows], ~staying[rows], closed[rows]))
            staying[chosen := rows[order[: entry.nodes]]] = True
            kept.update(table.names[row] for row in chosen.tolist())
        return demand._replace(spare=kept)

    def _is_closed(self, info: NodeInfo) -> bool:
        """Whether pods are kept off it for now, as by a tight budget, a guard or a full disk."""
        taints = info.traits.taints
        passing = taints and not set(taints) <= set(configured_taints(info.node))
        return bool(passing) or info.name in self._state.held_back

    def _applies(self, entry: MinAwake, now: float) -> bool:
        spans = [(begins - self._lead, ends) for begins, ends in entry.window.spans(now)]
        edges = (edge for span in spans for edge in span if edge > now)
        self.stable_until = min(self.stable_until, now + DAY / 2, *edges)
        return any(begins <= now < ends for begins, ends in spans)
