"""Where a workload's replicas are, and how near a node is to them."""

import math

import numpy as np

from joulie.api import labels
from joulie.api.placement_rules import ReplicaGroup
from joulie.control.columns import Flags, Floats, Ints
from joulie.control.state import ClusterState


class ReplicaCounts:
    """The replicas of one group on every node of the cluster, managed or not."""

    def __init__(self, state: ClusterState, group: ReplicaGroup) -> None:
        nodes = state.all_nodes
        self._places = state.table.matcher.rows_in(nodes)
        self._by_node = np.zeros(len(nodes.names))
        for name, pods in state.pods.by_replica_group.get(group, {}).items():
            if name in nodes.rows:
                self._by_node[nodes.rows[name]] = pods
        wider = (nodes.domains(key) for key in group.topology_keys if key != labels.HOSTNAME)
        self._domains = [each for each in wider if each.numbers]

    def add(self, row: int, pods: int) -> None:
        """Count so many more on a row of the table."""
        self._by_node[self._places[row]] += pods

    def crowding(self, rows: Ints) -> Floats:
        """The replicas near each row, weighted as in kube-scheduler's PodTopologySpread."""
        places = self._places[rows]
        crowding: Floats = self._by_node[places] * math.log(len(rows) + 2)
        for domains in self._domains:
            own = domains.of_node[places]
            weight = math.log(np.count_nonzero(np.bincount(own)) + 2)
            crowding += (own > 0) * domains.totals(self._by_node)[own] * weight
        return crowding

    def keeps_spread(self, source: int, fewest_nodes: int, replicas: int) -> Flags:
        """The rows to which a replica can move from that one and leave the group as well spread.

        It stays in its zone or goes to one with fewer, and likewise for any other domain. It joins
        other replicas only where they are fewer than it leaves, or where one node then holds no
        more than its share of `fewest_nodes`. The group counts as having at least so many
        `replicas`, since one may be between two nodes.
        """
        by_node, place = self._by_node, self._places[source]
        most = max(by_node[place], max(replicas, by_node.sum()) // max(1, fewest_nodes))
        keeps: Flags = by_node < most
        for domains in self._domains:
            of_node, totals = domains.of_node, domains.totals(by_node)
            fewer = (totals[of_node] < totals[of_node[place]]) & (of_node > 0)
            keeps &= fewer | (of_node == of_node[place])
        return keeps[self._places]
