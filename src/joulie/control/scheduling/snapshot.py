"""The managed nodes as one simulation sees them, with the room that it has taken so far."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import chain

import numpy as np

from joulie.api.gpu_resources import gpu_share
from joulie.api.placement_rules import ANY_TAINT, PlacementRules
from joulie.api.quantities import parse_quantity
from joulie.api.units import Seconds
from joulie.control.columns import Amounts, Flags, Floats, as_columns
from joulie.control.pods import PodInfo
from joulie.control.scheduling.devices import DeviceAllocator
from joulie.control.scheduling.effort import Exhausted
from joulie.control.scheduling.inter_pod import InterPodFilter, NeighbourCounts, Undecidable
from joulie.control.scheduling.pending import Batch
from joulie.control.state import ClusterState
from joulie.control.table import NodeTable

SLACK = 1e-6
# A DRA driver or a device plugin publishes its devices some time after its node has become Ready.
_TIME_TO_PUBLISH: Seconds = 300.0
_FOUND_WITHOUT_SORTING = 32
_TRIED_ONE_BY_ONE = 256


class Room:
    """The cores, memory, GPUs and number of pods that are left on each row of a table."""

    def __init__(self, table: NodeTable) -> None:
        # Before anything was taken. What a pod does not ask for may be overcommitted.
        self.free = np.maximum(table.free, 0.0) + SLACK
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

    def with_space(self, requests: Amounts, costs: Floats) -> Floats:
        """A copy of the costs. If many rows may have been filled since the start, those are out."""
        costs = costs.copy()
        if len(self._left) > _TRIED_ONE_BY_ONE:
            left = np.fromiter(chain.from_iterable(self._left.values()), float).reshape(-1, 4)
            full = (left < (*requests, 1)).any(axis=1, where=np.array((*requests, 1)) > 0)
            costs[np.fromiter(self._left, np.int64)[full]] = math.inf
        return costs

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

    def __init__(self, state: ClusterState, now: float, room: Room | None = None) -> None:
        self.table = state.table
        self.room = room or Room(self.table)
        self._state = state
        self._now = now
        self._around = NeighbourCounts(state)
        self._effort = self._around.effort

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
            if not suited.any():
                break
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
        self._effort.namespace = self._around.effort_on_others.namespace = batch.pod.namespace
        used: dict[int, int] = {}
        try:
            inter_pod = self._filter_for(batch.pod, is_strict=False)
            self._place(batch, self.room.with_space(self.requests(batch), costs), used, inter_pod)
        except Exhausted:
            on_offer: Flags | None = costs < math.inf
        else:
            on_offer = self._unpublished(batch)
        if on_offer is not None and (left := len(batch.pods) - sum(used.values())):
            requests = batch.pod.requests
            on_offer &= self.room.had(as_columns([requests]))[0]
            rest = self.room.with_space(requests, np.where(on_offer, costs, math.inf))
            for row, pods in self.room.fill(requests, left, cheapest_first(rest)).items():
                used[row] = used.get(row, 0) + pods
        return used

    def move(self, batch: Batch, costs: Floats) -> int | None:
        """Take a batch's one pod off its node, and put it on the row of least cost that takes it.

        Unlike `place`, it raises `Exhausted` or `Undecidable` rather than skip a rule.
        """
        pod, around, used = batch.pod, self._around, dict[int, int]()
        self._effort.namespace = around.effort_on_others.namespace = pod.namespace
        around.assume(pod, pod.node, -1)
        self._place(batch, costs, used, self._filter_for(pod, is_strict=True))
        return next(iter(used), None)

    @contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """Undo the moves of the block, unless it calls the function that it is given."""
        room, assumed, kept = self.room.copy(), len(self._around.log), list[bool]()
        taken = self._allocator.taken.copy() if "_allocator" in vars(self) else None
        yield lambda: kept.append(True)
        if kept:
            return
        self.room = room
        self._around.forget_after(assumed)
        if taken is None:
            vars(self).pop("_allocator", None)
        else:
            self._allocator.taken = taken

    def _filter_for(self, pod: PodInfo, *, is_strict: bool) -> InterPodFilter | None:
        rules = pod.inter_pod
        has_rules = rules and (rules.affinity or rules.anti_affinity or rules.spread)
        if has_rules or any(index.repelling(pod.namespace) for index in self._around.indexes):
            if is_strict:
                return InterPodFilter(pod, self._around, is_strict=True)
            with suppress(Undecidable):
                return InterPodFilter(pod, self._around)
        return None

    def _place(
        self, batch: Batch, costs: Floats, used: dict[int, int], inter_pod: InterPodFilter | None
    ) -> None:
        left = len(batch.pods)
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
            self._around.assume(pod, name, pods)
        return pods

    def _beside_neighbours(self, pod: PodInfo, row: int, pods: int) -> int:
        """How many of so many pods find their host ports and their other resources free."""
        info = self.table.nodes[row]
        others = [(other, 1) for other in self._state.pods.on(info.name).pods.values()]
        others += self._around.assumed.get(info.name, ())
        self._effort.spend(5 + len(pod.devices) + len(others) / 2)
        if ports := pod.inter_pod.ports if pod.inter_pod else ():
            taken = [
                port for other, _ in others if other.inter_pod for port in other.inter_pod.ports
            ]
            self._effort.spend(len(ports) * len(taken) / 2)
            if any(port.conflicts_with(other) for port in ports for other in taken):
                return 0
            pods = 1
        held = [(name, units * count) for other, count in others for name, units in other.devices]
        self._effort.spend(len(held) * (2 + len(pod.devices)) / 20)
        allocatable = info.node.status.allocatable
        for resource, units in (each for each in pod.devices if each.resource in allocatable):
            offered = parse_quantity(allocatable[resource])
            # A device plugin that is not running, as just before or after a boot, offers 0.
            if offered or not ("/" in resource and self._starting[row]):
                left = offered - sum(amount for name, amount in held if name == resource)
                pods = min(pods, int((left + SLACK) / units))
        return max(0, pods)

    def _with_devices(self, batch: Batch, node: str, pods: int) -> int:
        """How many of so many pods get their DRA devices on the node."""
        done = 0
        while done < pods and self._allocator.allocate(batch.claims.devices, node):
            done += 1
        return done

    def _unpublished(self, batch: Batch) -> Flags | None:
        """The rows that may have GPUs for the batch, but whose DRA driver is not running."""
        needs = batch.claims.devices
        if needs and batch.kind.has_gpus and self._allocator.knows_classes(needs):
            return self._silent.copy()
        return None

    @cached_property
    def _starting(self) -> Flags:
        """The rows whose drivers may not be running yet."""
        table = self.table
        starting: Flags = ~table.awake | (self._now < table.phase_since + _TIME_TO_PUBLISH)
        return starting

    @cached_property
    def _silent(self) -> Flags:
        """Those of them with GPUs that neither a ResourceSlice nor a device plugin offers."""
        silent: Flags = self._starting & self.table.model.has_gpus
        for row in silent.nonzero()[0].tolist():
            info = self.table.nodes[row]
            has_plugin = any(map(gpu_share, info.node.status.allocatable))
            silent[row] = not (has_plugin or self._allocator.has_slices(info.name))
        return silent

    @cached_property
    def _allocator(self) -> DeviceAllocator:
        starting = {self.table.names[row] for row in self._starting.nonzero()[0].tolist()}
        return DeviceAllocator(self._state.claims, starting, self._effort)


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
