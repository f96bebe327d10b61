"""Kubernetes' workload controllers in a replay: they keep up, scale and roll out the services."""

import heapq
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count
from statistics import fmean

from joulie.api.autoscalers import SCALES_UP_AT, AutoscalerInfo
from joulie.api.units import Seconds, clamp
from joulie.sim.replay.fleet import ReplayFleet
from joulie.sim.replay.gpu_meters import GpuMeters
from joulie.sim.replay.objects import scaled_workload
from joulie.sim.replay.queue import ReplayPod, SchedulingQueue
from joulie.sim.world.replicas import Replica, ServiceMeter
from joulie.sim.world.services import Service
from joulie.sim.world.workloads.demand import usual_use

# A HorizontalPodAutoscaler leaves the replicas alone while their use is this near its target.
_TOLERANCE = 0.1
# Assumed: pods that use more CPU than this share of their request have room to burst beyond it.
_BURSTS_ABOVE = 0.8
_BURSTS_ABOVE_TARGET = 0.6


@dataclass(slots=True, eq=False)
class ServicePod:
    """The life of one replica. What has not happened is NaN."""

    number: int
    revision: int
    created_s: Seconds
    was_running: bool = False  # at time 0
    row: int = -1
    bound_s: Seconds = math.nan
    ready_s: Seconds = math.nan
    deleted_s: Seconds = math.nan
    replica: Replica | None = None

    @property
    def is_ready(self) -> bool:
        """Whether it takes requests."""
        return self.replica is not None and self.replica.ready

    @property
    def wait_s(self) -> Seconds:
        """How long it waited for a node, until it got one or was deleted."""
        return (self.bound_s if self.row >= 0 else self.deleted_s) - self.created_s


class RunningService:
    """One service during a run: its pods, its demand, and what it has done so far."""

    def __init__(self, service: Service, seed: int) -> None:
        self.service, pod = service, service.pod
        self.meter = ServiceMeter()
        self.history: list[ServicePod] = []
        self.pods: dict[ReplayPod, ServicePod] = {}
        self.desired = self.revision = 0
        self.is_live = False
        self.usual_speed = 1.0  # of the hardware on which its usage is stated
        self.demand = 0.0  # in requests of one replica
        self.demanded: Seconds = 0.0  # the same, summed over time
        self.below_budget_s: Seconds = 0.0
        self._since_s, self._is_below_budget = 0.0, False

        stated = pod.profile.gpu_utilization if pod.gpus else pod.profile.cpu_utilization
        use = usual_use(pod.owner or pod.name, seed, gpus=bool(pod.gpus))
        use = use if stated is None else stated
        self._usage = service.usage or [use * replicas for replicas in service.replicas]
        self.capacity = 1.0 if pod.gpus else max(1.0, self._burst())

    @property
    def ready(self) -> list[Replica]:
        """The replicas that share its demand."""
        return [own.replica for own in self.pods.values() if own.replica and own.replica.ready]

    @property
    def allows_disruption(self) -> bool:
        """Whether its disruption budget would let a Ready pod be evicted."""
        return len(self.ready) > self.service.least_ready(self.desired)

    def share_demand(self, now: Seconds) -> None:
        """Divide the present step's demand evenly among the Ready replicas."""
        self.account(now)
        step, ready = int(now // self.service.step_s), self.ready
        self.demand = self._usage[step % len(self._usage)] if self.is_live else 0.0
        for replica in ready:
            replica.use = self.demand / len(ready)
        self._is_below_budget = self.is_live and len(ready) < self.service.least_ready(self.desired)

    def account(self, now: Seconds) -> None:
        """Bring its meters up to this time."""
        self.demanded += self.demand * (now - self._since_s)
        self.below_budget_s += self._is_below_budget * (now - self._since_s)
        self._since_s = now
        for own in self.pods.values():
            if own.replica:
                own.replica.account(now)

    def stated_replicas(self, now: Seconds) -> int:
        """The number of replicas that its owner asks for at this time."""
        replicas = self.service.replicas
        return replicas[int(now // self.service.step_s) % len(replicas)]

    def recommended_replicas(self) -> int:
        """The number that its autoscaler asks for, having measured the Ready replicas."""
        scaler, ready = self.service.autoscaler, self.ready
        if scaler is None or not ready:
            return self.desired
        needed = sum(replica.busy for replica in ready) / scaler.target_utilization
        # Pods that are not Ready count as idle, but never turn a rise into a fall.
        holds = abs(needed / self.desired - 1) <= _TOLERANCE or len(ready) < needed < self.desired
        wanted = self.desired if holds else math.ceil(needed - 1e-9)
        return int(clamp(wanted, scaler.min_replicas, scaler.max_replicas))

    def pressure(self) -> float:
        """How near its autoscaler is to adding replicas, as `AutoscalerInfo` has it."""
        scaler, ready = self.service.autoscaler, self.ready
        if not (self.is_live and ready and scaler and self.desired < scaler.max_replicas):
            return 0.0
        use = sum([replica.busy for replica in ready]) / len(ready)
        return use / scaler.target_utilization / SCALES_UP_AT

    def _burst(self) -> float:
        if scaler := self.service.autoscaler:
            return scaler.target_utilization / _BURSTS_ABOVE_TARGET
        usage, replicas = self._usage, self.service.replicas
        steps = range(max(len(usage), len(replicas)))
        each = (usage[i % len(usage)] / (replicas[i % len(replicas)] or 1) for i in steps)
        return max(each) / _BURSTS_ABOVE


class ServiceController:
    """Runs the services of one replay, from one event to the next.

    A Deployment's rollout may add 25 % of its replicas and have 25 % unavailable, while a
    StatefulSet replaces one pod at a time. An evicted pod ends at once. DaemonSets take room and a
    steady share of CPU, but count neither in the load nor among the services.
    """

    def __init__(
        self,
        services: Sequence[Service],
        fleet: ReplayFleet,
        queue: SchedulingQueue,
        meters: GpuMeters,
        seed: int,
    ) -> None:
        self.services = [RunningService(s, seed) for s in services if s.kind != "DaemonSet"]
        self.evictions = 0
        self._daemon_sets = [service for service in services if service.kind == "DaemonSet"]
        self._fleet, self._queue, self._seed = fleet, queue, seed
        self._meters = meters
        self._scaled_on_gpus = [
            (scaled_workload(pod), running)
            for running in self.services
            if running.service.autoscaler and (pod := running.service.pod).gpus
        ]
        self._rows = {machine.name: row for row, machine in enumerate(fleet.machines)}
        self._events: list[tuple[Seconds, int, Callable[[], object]]] = []
        self._order = count()
        self._changed_rows: set[int] = set()
        self._queued: set[RunningService] = set()
        self._by_key: dict[str, tuple[RunningService, ReplayPod]] = {}  # the pods that are bound
        self._budgets_shown: dict[RunningService, tuple[bool, bool]] = {}
        by_step: dict[Seconds, list[RunningService]] = {}
        for running in self.services:
            service = running.service
            self.call_at(service.start_s, partial(self._begin, running))
            self.call_at(service.end_s, partial(self._end, running))
            for at_s in service.rollouts_s:
                if service.start_s <= at_s < service.end_s:
                    self.call_at(at_s, partial(self._roll_out, running))
            if service.varies:
                by_step.setdefault(service.step_s, []).append(running)
        for step_s, stepping in by_step.items():
            self.call_at(step_s, partial(self._follow_demand, stepping, step_s, 1))

    @property
    def next_event_s(self) -> Seconds:
        """When a service next changes."""
        return self._events[0][0] if self._events else math.inf

    def call_at(self, at_s: Seconds, action: Callable[[], object]) -> None:
        """Have `step` do something at that time."""
        heapq.heappush(self._events, (at_s, next(self._order), action))

    def gpu_autoscalers(self) -> Iterator[AutoscalerInfo]:
        """What the status of each GPU service's autoscaler shows now."""
        return (AutoscalerInfo(key, running.pressure()) for key, running in self._scaled_on_gpus)

    def place_daemon_sets(self) -> None:
        """Put every DaemonSet's pods on their nodes, where they keep a steady load."""
        for service in self._daemon_sets:
            pod, nodes = service.pod, service.nodes
            rows = None if nodes is None else [self._rows[n] for n in nodes if n in self._rows]
            use = usual_use(pod.owner, self._seed, gpus=False)
            if service.usage:
                use = fmean(service.usage) / (fmean(service.replicas) or 1)
            for row in self._queue.place_daemon(pod, rows):
                self._fleet.nodes[row].daemon_cores += use * pod.cores
                self._changed_rows.add(row)

    def place_replicas(self) -> None:
        """Put the replicas that are running at time 0 on their nodes.

        Those whose nodes are stated come first. The largest of the others come next, since all of
        them are known to have found room.
        """
        early = [running for running in self.services if not running.service.start_s]
        unplaced: list[RunningService] = []
        for running in early:
            if running.service.nodes is None:
                unplaced += [running] * running.stated_replicas(0.0)
            for node in running.service.nodes or ():
                if not (node in self._rows and self._place(running, self._rows[node])):
                    unplaced.append(running)
        for running in sorted(unplaced, key=lambda r: (-r.service.pod.gpus, -r.service.pod.cores)):
            self._place(running, None)
        for running in early:
            if ready := running.ready:
                running.usual_speed = fmean(replica.hardware for replica in ready)
                for replica in ready:
                    replica.hardware /= running.usual_speed

    def step(self) -> None:
        """Do what is due at the fleet's time."""
        while self._events and self._events[0][0] <= self._fleet.now:
            heapq.heappop(self._events)[2]()
        for row in sorted(self._changed_rows):
            self._fleet.follow_demand(row)
        self._changed_rows.clear()

    def evict(self, key: str) -> bool:
        """Evict a pod as the Eviction API would, and return whether its budget allowed that."""
        running, pod = self._by_key[key]
        if running.pods[pod].is_ready and not running.allows_disruption:
            return False
        self.evictions += 1
        self._delete(running, pod)
        if running.service.kind == "Pod":
            running.desired = 0
        self._reconcile_soon(running)
        return True

    def _begin(self, running: RunningService) -> None:
        running.is_live, running.desired = True, running.stated_replicas(self._fleet.now)
        if scaler := running.service.autoscaler:
            running.desired = int(clamp(running.desired, scaler.min_replicas, scaler.max_replicas))
        self._reconcile(running)

    def _end(self, running: RunningService) -> None:
        running.is_live, running.desired = False, 0
        self._reconcile(running)

    def _roll_out(self, running: RunningService) -> None:
        running.revision += 1
        self._reconcile(running)

    def _follow_demand(self, stepping: list[RunningService], step_s: Seconds, step: int) -> None:
        now = self._fleet.now
        stepping = [running for running in stepping if running.service.end_s > now]
        for running in stepping:
            if not running.is_live:
                continue
            self._share_demand(running)
            scales = running.service.autoscaler is not None
            desired = running.recommended_replicas() if scales else running.stated_replicas(now)
            if desired != running.desired:
                running.desired = desired
                self._reconcile(running)
        if stepping:
            following = partial(self._follow_demand, stepping, step_s, step + 1)
            self.call_at((step + 1) * step_s, following)

    def _reconcile_soon(self, running: RunningService) -> None:
        """Reconcile once, after all that is already due at this instant."""
        if running not in self._queued:
            self._queued.add(running)
            self.call_at(self._fleet.now, partial(self._reconcile, running))

    def _reconcile(self, running: RunningService) -> None:
        """Delete and create pods, so that the desired number have the latest revision."""
        self._queued.discard(running)
        pods, desired = running.pods, running.desired
        surge, unavailable = running.service.rollout_limits(desired)
        old = [pod for pod, own in pods.items() if own.revision != running.revision]
        new = [pod for pod, own in pods.items() if own.revision == running.revision]
        if len(new) > desired:
            for pod in self._least_needed_first(running, new)[: len(new) - desired]:
                self._delete(running, pod)
        spare = len(running.ready) - (desired - unavailable)
        for pod in self._least_needed_first(running, old):
            if pods[pod].is_ready and (spare := spare - 1) < 0:
                break
            self._delete(running, pod)
        for _ in range(min(desired - len(new), desired + surge - len(pods))):
            self._queue.submit(self._create(running))
        self._share_demand(running)

    @staticmethod
    def _least_needed_first(running: RunningService, pods: list[ReplayPod]) -> list[ReplayPod]:
        """Sort pods by a ReplicaSet's ranking for deletion, or in a StatefulSet's order."""
        neighbours = Counter(pod.row for pod in running.pods)
        by_node = running.service.kind != "StatefulSet"

        def need(pod: ReplayPod) -> tuple[bool, bool, int, int]:
            is_ready = running.pods[pod].is_ready
            return pod.row >= 0, is_ready, -neighbours[pod.row] * by_node, -pod.turn

        return sorted(pods, key=need)

    def _share_demand(self, running: RunningService) -> None:
        running.share_demand(self._fleet.now)
        self._changed_rows.update(pod.row for pod in running.pods if pod.row >= 0)
        desired = running.desired
        allows = running.allows_disruption, desired > running.service.least_ready(desired)
        if allows != self._budgets_shown.get(running):
            self._budgets_shown[running] = allows
            self._queue.show_budget(
                running.service.pod, allows_now=allows[0], allows_ever=allows[1]
            )

    def _create(self, running: RunningService) -> ReplayPod:
        service = running.service
        pod = self._queue.create(
            service.pod,
            partial(self._start, running),
            movable=service.movable,
            revision=running.revision,
        )
        running.pods[pod] = own = ServicePod(
            len(running.history), running.revision, self._fleet.now
        )
        running.history.append(own)
        return pod

    def _place(self, running: RunningService, row: int | None) -> bool:
        pod = self._create(running)
        running.pods[pod].was_running = True
        if not (placed := self._queue.place(pod, row)):
            self._queue.delete(pod)
            del running.pods[pod], running.history[-1]
        return placed

    def _start(self, running: RunningService, pod: ReplayPod) -> Sequence[int]:
        own, node, now = running.pods[pod], self._fleet.nodes[pod.row], self._fleet.now
        traits = node.traits_of(pod.job)
        hardware = node.speed_of(pod.job, traits) / running.usual_speed
        own.row, own.bound_s = pod.row, now
        self._by_key[pod.info.key] = running, pod
        own.replica = Replica(pod.job, traits, running.meter, hardware, running.capacity, now)
        self._fleet.add_replica(pod.row, own.replica)
        self._meters.add_replica(pod.info.key, pod.row, own.replica)
        if own.was_running:
            own.replica.ready, own.ready_s = True, now
        else:
            self.call_at(now + running.service.startup_s, partial(self._make_ready, running, pod))
        return own.replica.gpus

    def _make_ready(self, running: RunningService, pod: ReplayPod) -> None:
        if (own := running.pods.get(pod)) and own.replica:
            self._queue.show_ready(pod)
            own.replica.account(self._fleet.now)
            own.replica.ready, own.ready_s = True, self._fleet.now
            self._reconcile_soon(running)

    def _delete(self, running: RunningService, pod: ReplayPod) -> None:
        own = running.pods.pop(pod)
        own.deleted_s, replica, own.replica = self._fleet.now, own.replica, None
        self._queue.delete(pod)
        if replica:
            del self._by_key[pod.info.key]
            self._meters.remove(pod.info.key)
            self._fleet.remove_replica(pod.row, replica)
            self._queue.refill(pod.row)
