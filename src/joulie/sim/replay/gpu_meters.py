"""Follows single GPU pods: what their cards draw, and how fast they work."""

import math
from abc import ABC, abstractmethod
from collections import deque
from typing import NamedTuple

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.replay.fleet import ReplayFleet
from joulie.sim.world.jobs import Job
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.replicas import Replica, latency
from joulie.sim.world.tasks import Task


class CardEnergy(NamedTuple):
    """The energy of some pods' cards, and what the same work on them would take without limits."""

    used_j: Joules = 0.0
    unlimited_j: Joules = 0.0

    def plus(self, other: "CardEnergy") -> "CardEnergy":
        """Both together."""
        return CardEnergy(self.used_j + other.used_j, self.unlimited_j + other.unlimited_j)

    @property
    def saving(self) -> float:
        """The share of the energy without limits that was not used."""
        return round(1 - self.used_j / self.unlimited_j, 9) + 0.0


class PodActivity(NamedTuple):
    """What a GPU pod does from one change to the next."""

    watts: Watts  # of each card, on average
    unlimited_watts: Watts  # the energy that each would need without limits for a second's work
    busy: float  # the share of the time in which its cards work
    # A job's speed against that without limits, or the requests that a replica answers in the time
    # that one takes when it is idle. NaN while a replica is not Ready.
    pace: float
    latency: float = math.nan  # in units of that time


class GpuPodMeter(ABC):
    """Meters one pod. `history` has its activities with their starts, and its reader trims it."""

    def __init__(self, job: Job, row: int, cards: tuple[int, ...], meters: "GpuMeters") -> None:
        self.job, self.row = job, row
        self.history: deque[tuple[Seconds, PodActivity]] = deque(
            maxlen=None if meters.are_scraped else 1
        )
        self._cards, self._window = cards, meters.window
        self._fleet = meters.fleet
        self._node: PhysicalNode = meters.fleet.nodes[row]
        self._energy = CardEnergy()

    @property
    def energy(self) -> CardEnergy:
        """That of its cards within the window, up to now."""
        (since_s, last), (start_s, end_s) = self.history[-1], self._window
        card_s = len(self._cards) * max(0.0, min(self._fleet.now, end_s) - max(since_s, start_s))
        return self._energy.plus(CardEnergy(last.watts * card_s, last.unlimited_watts * card_s))

    def follow(self) -> None:
        """Take in a change on its node."""
        draws, history = self._node.power.gpus, self.history
        activity = self._activity(sum([draws[card] for card in self._cards]) / len(self._cards))
        if history:
            if activity == history[-1][1]:
                return
            self._energy = self.energy
        history.append((self._fleet.now, activity))

    @abstractmethod
    def _activity(self, watts: Watts) -> PodActivity:
        """What the pod does now, when each of its cards draws so much."""


class JobMeter(GpuPodMeter):
    """Meters a job's pod."""

    def __init__(self, task: Task, row: int, meters: "GpuMeters") -> None:
        super().__init__(task.job, row, task.gpus, meters)
        self.unlimited_pace = 1.0  # less where the rest of its gang has slower cards
        self._task = task
        self._working_w, speed = self._node.unlimited_gpu(task.traits)
        self._unlimited_speed = 1 - task.traits.gpu_loss_scale * (1 - speed)

    def _activity(self, watts: Watts) -> PodActivity:
        task, pace, idle_w = self._task, self.unlimited_pace, self._node.gpu.idle_watts
        if task.gpu.done_s <= self._fleet.now:
            return PodActivity(watts, watts, 0.0, task.speed / pace)
        natural_w = idle_w + pace * (self._working_w - idle_w)
        unlimited_w = natural_w * task.gpu.speed / (pace * self._unlimited_speed)
        return PodActivity(watts, unlimited_w, task.pace, task.speed / pace)


class ReplicaMeter(GpuPodMeter):
    """Meters a service's pod."""

    def __init__(self, replica: Replica, row: int, meters: "GpuMeters") -> None:
        super().__init__(replica.pod, row, replica.gpus, meters)
        self._replica = replica
        self._working_w, self._unlimited_speed = self._node.unlimited_gpu(replica.traits)

    def _activity(self, watts: Watts) -> PodActivity:
        replica, idle_w = self._replica, self._node.gpu.idle_watts
        use, speed = replica.use, replica.hardware * replica.speed
        unlimited_busy = min(1.0, use / (replica.hardware * self._unlimited_speed))
        unlimited_w = idle_w + unlimited_busy * (self._working_w - idle_w)
        pace = min(use, speed) if replica.ready else math.nan
        return PodActivity(watts, unlimited_w, replica.busy, pace, latency(use, speed))


class GpuMeters:
    """Has a meter on each GPU pod with a signal and, if they `are_scraped`, on each GPU service."""

    def __init__(
        self, fleet: ReplayFleet, window: tuple[Seconds, Seconds], *, are_scraped: bool
    ) -> None:
        self.fleet, self.window, self.are_scraped = fleet, window, are_scraped
        self.by_pod: dict[str, GpuPodMeter] = {}
        self.running: dict[str, tuple[int, Task | Replica]] = {}  # every pod, with its row
        self._ended = {"jobs": CardEnergy(), "services": CardEnergy()}

    def add_task(self, key: str, row: int, task: Task) -> None:
        """Take in a job's pod that has just started."""
        self.running[key] = row, task
        if task.gpus and task.job.signal:
            self._add(key, JobMeter(task, row, self))

    def add_replica(self, key: str, row: int, replica: Replica) -> None:
        """Take in a service's pod that has just started."""
        self.running[key] = row, replica
        if replica.gpus and (replica.pod.signal or self.are_scraped):
            self._add(key, ReplicaMeter(replica, row, self))

    def set_unlimited_pace(self, key: str, pace: float) -> None:
        """Take in the share of its time that a gang's member would work without limits."""
        if isinstance(meter := self.by_pod.get(key), JobMeter):
            meter.unlimited_pace = pace
            meter.follow()

    def remove(self, key: str) -> None:
        """Take in the end of any pod."""
        del self.running[key]
        if meter := self.by_pod.pop(key, None):
            self.fleet.listeners[meter.row].remove(meter.follow)
            _count(meter, self._ended)

    def signalled_energy(self) -> dict[str, CardEnergy]:
        """That of the standard `jobs` and `services` with a signal, if the window has any."""
        totals = dict(self._ended)
        for meter in self.by_pod.values():
            _count(meter, totals)
        return {kind: energy for kind, energy in totals.items() if energy.unlimited_j}

    def _add(self, key: str, meter: GpuPodMeter) -> None:
        self.by_pod[key] = meter
        self.fleet.listeners[meter.row].append(meter.follow)
        meter.follow()


def is_watched(pod: Job) -> bool:
    """Whether the controller would ask Prometheus about this pod."""
    return bool(pod.gpus and (pod.service or pod.signal))


def _count(meter: GpuPodMeter, totals: dict[str, CardEnergy]) -> None:
    if meter.job.signal and not meter.job.performance:
        kind = "services" if meter.job.service else "jobs"
        totals[kind] = totals[kind].plus(meter.energy)
