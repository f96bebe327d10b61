"""The managed nodes as one simulation sees them, with the room that it has taken so far."""

import math
from collections.abc import Iterable, Iterator
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from joulie.api.gpu_resources import gpu_share
from joulie.api.placement_rules import ANY_TAINT, PlacementRules
from joulie.api.quantities import parse_quantity
from joulie.api.units import Seconds
from joulie.control.columns import Amounts, Flags, Floats
from joulie.control.pod_index import PodIndex
from joulie.control.pods import PodInfo
from joulie.control.scheduling.devices import DeviceAllocator
from joulie.control.scheduling.effort import Effort, Exhausted
from joulie.control.scheduling.inter_pod import InterPodFilter
from joulie.control.scheduling.pending import Batch
from joulie.control.state import ClusterState
from joulie.control.table import NodeTable

SLACK = 1e-6
# A DRA driver publishes its devices some time after its node has become Ready.
_TIME_TO_PUBLISH: Seconds = 300.0
_FOUND_WITHOUT_SORTING = 32


class Room:
    """The cores, memory, GPUs and number of pods that are left on each row of a table."""

    def __init__(self, table: NodeTable) -> None:
        self.free = table.free + SLACK  # before anything was taken
        self._table = table
        self._left: dict[int, list[float]] = {}  # on the rows that have been looked at

    def copy(self) -> "Room":
        """The room as it is now, to be taken separately."""
        other = Room(self._table)
        other._left = self._left.copy()
        return other

    def had(self, requests: Floats) -> Flags:
        """For each column of requests and each row, whether such a pod fitted at the start."""
        fits: Flags = np.logical_and.reduce(requests <= self.free[:, None])
        fits &= self._table.free_pods > 0
        return fits

    def holds(self, requests: Amounts, row: int, most: int) -> int:
        """How many pods with these requests the row has room for, up to `most`."""
        free = self._left.get(row)
        if free is None:
            free = self._left[row] = [*self.free[:, row].tolist(), self._table.free_pods.item(row)]
        fitting = [left / asked for left, asked in zip(free, requests, strict=False) if asked]
        return max(0, int(min(most, free[3], *fitting)))

    def take(self, requests: Amounts, row: int, pods: int) -> None:
        """Take the room of that many pods, which `holds` has found."""
        free = self._left[row]
        self._left[row] = [left - pods * n for left, n in zip(free, (*requests, 1), strict=True)]

    def fill(self, requests: Amounts, pods: int, rows: Iterable[int]) -> dict[int, int]:
        """Take room on those rows in turn. Returns the pods placed on each one that is used."""
        used = {}
        for row in rows if pods else ():
            if fitting := self.holds(requests, row, pods):
                self.take(requests, row, fitting)
                used[row] = fitting
                if not (pods := pods - fitting):
                    break
        return used


class Snapshot:
    """Places batches of pending pods on the table's nodes, by all the filters that Joulie reads."""

    def __init__(self, state: ClusterState, now: float) -> None:
        self.table = state.table
        self.room = Room(self.table)
        self._state = state
        self._now = now
        self._assumed = PodIndex()
        self._effort = Effort()

    @cached_property
    def usable(self) -> Flags:
        """The nodes on which an ordinary pod could start, now or once they have been woken."""
        table = self.table
        usable: Flags = table.takes_pods > 0
        held_back = table.rows_of(list(self._state.held_back))
        usable[held_back[held_back >= 0]] = False
        return usable

    def suited(self, batch: Batch) -> Flags:
        """The nodes that could take a pod of the batch if they had no other pods."""
        matcher = self.table.matcher
        suited = matcher.matching(batch.kind.rules)
        suited = suited & (self.table.takes_pods > 0 if batch.pod.critical else self.usable)
        for terms in batch.claims.nodes:
            suited &= matcher.matching(PlacementRules(terms=terms, tolerations=ANY_TAINT))
        return suited

    def requests(self, batch: Batch) -> Amounts:
        """What each of its pods takes of a node's room. GPUs by DRA are counted as devices."""
        cores, memory, gpus = batch.pod.requests
        by_claims = batch.pod.device_claims and self._state.claims.offer
        return cores, memory, 0.0 if by_claims else gpus

    def place(self, batch: Batch, costs: Floats) -> dict[int, int]:
        """Put its pods on the rows of least cost that take them. Returns the pods on each.

        `costs` is infinite for a row that is not on offer. Once the batch's namespace has had its
        share of the simulation's effort, its pods are placed by their requests alone.
        """
        self._effort.namespace = batch.pod.namespace
        used: dict[int, int] = {}
        try:
            self._place(batch, costs.copy(), used)
        except Exhausted:
            rows = cheapest_first(costs.copy())
        else:
            rows = self._unpublished(batch, costs)
        if left := len(batch.pods) - sum(used.values()):
            for row, pods in self.room.fill(batch.pod.requests, left, rows).items():
                used[row] = used.get(row, 0) + pods
        return used

    def _place(self, batch: Batch, costs: Floats, used: dict[int, int]) -> None:
        pod, left, inter_pod = batch.pod, len(batch.pods), None
        indexes = self._state.pods, self._assumed
        rules = pod.inter_pod
        has_rules = rules and (rules.affinity or rules.anti_affinity or rules.spread)
        if has_rules or any(index.by_anti_affinity for index in indexes):
            inter_pod = InterPodFilter(self._state, pod, indexes, self._effort)
        one_by_one = inter_pod is not None and inter_pod.depends_on_itself
        while left:
            offered = np.where(inter_pod.admits(), costs, math.inf) if inter_pod else costs.copy()
            for row in cheapest_first(offered):
                if not (pods := self._take(batch, row, 1 if one_by_one else left)):
                    costs[row] = math.inf
                    continue
                used[row], left = used.get(row, 0) + pods, left - pods
                if inter_pod and one_by_one:
                    inter_pod.add(row)
                if one_by_one or not left:
                    break
            else:
                return

    def _take(self, batch: Batch, row: int, most: int) -> int:
        """Put as many of the pods on the row as it takes, up to `most`."""
        pod, requests, name = batch.pod, self.requests(batch), self.table.names[row]
        pods = self.room.holds(requests, row, most)
        if pods and (pod.devices or (pod.inter_pod and pod.inter_pod.ports)):
            pods = self._beside_neighbours(pod, row, pods)
        if pods and batch.claims.devices:
            pods = self._with_devices(batch, name, pods)
        if pods:
            self.room.take(requests, row, pods)
            for _ in range(pods):
                key = str(len(self._assumed.by_key))
                self._assumed.replace(None, replace(pod, key=key, node=name, rules=None))
        return pods

    def _beside_neighbours(self, pod: PodInfo, row: int, pods: int) -> int:
        """How many of so many pods find their host ports and their other resources free."""
        info = self.table.nodes[row]
        usages = self._state.pods.on(info.name), self._assumed.on(info.name)
        others = [other for usage in usages for other in usage.pods.values()]
        ports = pod.inter_pod.ports if pod.inter_pod else ()
        taken = [port for other in others if other.inter_pod for port in other.inter_pod.ports]
        self._effort.spend(5 + len(others) * (1 + len(pod.devices)) / 4 + len(ports) * len(taken))
        if any(port.conflicts_with(other) for port in ports for other in taken):
            return 0
        for resource, units in pod.devices:
            # A device plugin that is not running, as just before or after a boot, offers 0.
            if offered := parse_quantity(info.node.status.allocatable.get(resource, 0)):
                held = (n for other in others for name, n in other.devices if name == resource)
                pods = min(pods, int((offered - sum(held) + SLACK) / units))
        return max(0, min(pods, 1) if ports else pods)

    def _with_devices(self, batch: Batch, node: str, pods: int) -> int:
        """How many of so many pods get their DRA devices on the node."""
        if (allocator := self._allocator) is None:
            return pods
        tests_before, done = allocator.tests_made, 0
        while done < pods and allocator.allocate(batch.claims.devices, node):
            done += 1
        self._effort.spend(2 + allocator.tests_made - tests_before)
        return done

    def _unpublished(self, batch: Batch, costs: Floats) -> Iterator[int]:
        """The rows that may have GPUs for the batch, but whose DRA driver is not running."""
        needs, table = batch.claims.devices, self.table
        if not (needs and batch.kind.has_gpus and (allocator := self._allocator)):
            return
        starting = ~table.awake | (self._now < table.phase_since + _TIME_TO_PUBLISH)
        if allocator.knows_classes(needs):
            for row in cheapest_first(np.where(starting & table.model.has_gpus, costs, math.inf)):
                info = table.nodes[row]
                has_plugin = any(map(gpu_share, info.node.status.allocatable))
                if not (has_plugin or allocator.has_slices(info.name)):
                    yield row

    @cached_property
    def _allocator(self) -> DeviceAllocator | None:
        claims = self._state.claims
        return claims.offer and DeviceAllocator(claims.offer, claims.device_claims)


def cheapest_first(costs: Floats) -> Iterator[int]:
    """The rows of finite cost. Most callers stop after a few, so the rest is sorted on demand.

    It overwrites `costs`.
    """
    for _ in range(_FOUND_WITHOUT_SORTING):
        row = int(costs.argmin())
        if costs.item(row) == math.inf:
            return
        yield row
        costs[row] = math.inf
    rows = (costs < math.inf).nonzero()[0]
    yield from rows[costs[rows].argsort(kind="stable")].tolist()
