"""kube-scheduler 1.34 as far as it decides where a job goes."""

import random
from collections.abc import Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from joulie.control.columns import Flags, Ints
from joulie.control.pods import PodInfo
from joulie.sim.world.feasibility import accepts_gpu, accepts_labels, requestable
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine

MAX_PODS_PER_NODE = 110
_LEAST_SAMPLE = 100
_LEAST_SAMPLE_PCT = 5
_EXTENDER_SCALE = 10
_MOST_OWN_POINTS = 200
_PACKING_GPU_WEIGHT = 5  # beside 1 each for CPU and memory
# What LeastAllocated counts for a pod that requests nothing.
_NOMINAL_MILLICORES = 100
_NOMINAL_BYTES = 200 * 2**20


class Request(NamedTuple):
    """A job as the scheduler sees it. Jobs with equal requests can go to the same nodes."""

    millicores: int
    memory: int
    gpus: int
    rules: int  # its row of `Scheduler.allowed`
    performance: bool

    @property
    def nominal(self) -> tuple[int, int]:
        """The CPU and memory that scoring counts, which are never zero."""
        return self.millicores or _NOMINAL_MILLICORES, self.memory or _NOMINAL_BYTES


class Extender(Protocol):
    """A scheduler extender, which knows nodes by their rows."""

    def filter(self, pod: PodInfo, rows: Ints) -> Flags:
        """Whether each node may take the pod."""

    def prioritize(self, pod: PodInfo, rows: Ints) -> Ints:
        """Each node's score for the pod, from 0 to 10."""


def sample_size(nodes: int) -> int:
    """How many feasible nodes the scheduler looks for before it stops."""
    percent = max(_LEAST_SAMPLE_PCT, 50 - nodes // 125)
    return min(nodes, max(_LEAST_SAMPLE, nodes * percent // 100))


def allowed_nodes(machines: Sequence[Machine], jobs: Sequence[Job]) -> Flags:
    """For each distinct set of placement rules, the nodes that meet it."""
    examples = {_rules(job): job for job in jobs}.values()
    allowed = [
        accepts_gpu(j, m) and accepts_labels(j, m.labels) for j in examples for m in machines
    ]
    return np.array(allowed, dtype=bool).reshape(len(examples), len(machines))


def rules_of(jobs: Sequence[Job]) -> list[int]:
    """Each job's row of `allowed_nodes`."""
    rows: dict[Hashable, int] = {}
    return [rows.setdefault(_rules(job), len(rows)) for job in jobs]


class Scheduler:
    """Places jobs with kube-scheduler's default profile, or with `packing` a bin-packing one."""

    def __init__(
        self,
        machines: Sequence[Machine],
        jobs: Sequence[Job],
        chance: random.Random,
        extender: Extender | None,
        extender_weight: int,
        *,
        packing: bool = False,
    ) -> None:
        self._own_scores = self.packing_scores if packing else self.resource_scores
        self._chance, self._extender, self._weight = chance, extender, extender_weight
        self._cpu, self._memory = np.array([requestable(m) for m in machines], dtype=np.int64).T
        self.free_cpu, self.free_memory = self._cpu.astype(np.int32), self._memory.copy()
        self._gpus = np.array([machine.gpu_count for machine in machines])
        self.free_gpus = self._gpus.astype(np.int32)  # narrow, as every cycle reads every node
        self.untainted: Flags = np.ones(len(machines), dtype=bool)
        self.takes_more: Flags = self.untainted.copy()  # it is below its limit of pods
        self._pods = [0] * len(machines)
        self._nominal_free_cpu, self._nominal_free_memory = self._cpu.copy(), self._memory.copy()
        free = self.free_cpu, self.free_memory, self.free_gpus
        # Changing one cell through a view takes a third of the time that numpy does.
        self._cells = [a.data for a in (*free, self._nominal_free_cpu, self._nominal_free_memory)]
        self._sample_size = sample_size(len(machines))
        self._start = 0

        self._rules = {rules: index for index, rules in enumerate(dict.fromkeys(map(_rules, jobs)))}
        self.allowed = allowed_nodes(machines, jobs)

    def request(self, job: Job) -> Request:
        """The job as the scheduler sees it."""
        return Request(*requestable(job), job.gpus, self._rules[_rules(job)], job.performance)

    def feasible(self, request: Request) -> Ints:
        """The rows that pass the scheduler's own filters."""
        passed: Flags = self.allowed[request.rules] & self.takes_more & self.untainted
        passed &= self.free_cpu >= request.millicores
        passed &= self.free_memory >= request.memory
        if request.gpus:
            passed &= self.free_gpus >= request.gpus
        return passed.nonzero()[0]

    def admitted(self, pod: PodInfo, rows: Ints) -> Ints:
        """Those of the rows that pass the extender's filter."""
        return rows[self._extender.filter(pod, rows)] if self._extender else rows

    def choose(self, request: Request, pod: PodInfo, feasible: Ints) -> int | None:
        """One scheduling cycle. `None` if the extender refuses every node of the sample."""
        rows = self.admitted(pod, self._sample(feasible))
        if len(rows) <= 1:
            return int(rows[0]) if len(rows) else None
        lead: Ints | int = 0
        if self._extender:
            given, points = self._extender.prioritize(pod, rows), self._weight * _EXTENDER_SCALE
            # The scheduler's own scores are worked out only for the nodes that they could make win.
            contends = given >= given.item(given.argmax()) - _MOST_OWN_POINTS // points
            if len(rows := rows[contends]) > 1:
                lead = given[contends] * points
        if len(rows) > 1:
            scores = self._own_scores(request, rows) + lead
            rows = rows[scores == scores.max()]
        return rows.item(self._chance.randrange(len(rows)))

    def resource_scores(self, request: Request, rows: Ints) -> Ints:
        """LeastAllocated plus BalancedAllocation, over CPU and memory: GPUs count in neither."""
        cpu, memory = np.maximum(1, self._cpu[rows]), np.maximum(1, self._memory[rows])
        millicores, size = request.nominal
        cpu_left = np.maximum(0, self._nominal_free_cpu[rows] - millicores)
        memory_left = np.maximum(0, self._nominal_free_memory[rows] - size)
        scores: Ints = (cpu_left * 100 // cpu + memory_left * 100 // memory) // 2
        if request.millicores or request.memory:
            cpu_used = (cpu - self.free_cpu[rows] + request.millicores) / cpu
            memory_used = (memory - self.free_memory[rows] + request.memory) / memory
            scores += ((1 - np.abs(cpu_used - memory_used) / 2) * 100).astype(np.int64)
        return scores

    def packing_scores(self, request: Request, rows: Ints) -> Ints:
        """MostAllocated, with GPUs counted for a pod that asks for any, and nothing to spread."""
        cpu, memory = np.maximum(1, self._cpu[rows]), np.maximum(1, self._memory[rows])
        millicores, size = request.nominal
        cpu_used = np.minimum(cpu, cpu - self._nominal_free_cpu[rows] + millicores)
        memory_used = np.minimum(memory, memory - self._nominal_free_memory[rows] + size)
        scores: Ints = cpu_used * 100 // cpu + memory_used * 100 // memory
        if not request.gpus:
            return scores // 2
        gpus = self._gpus[rows]
        scores += _PACKING_GPU_WEIGHT * ((gpus - self.free_gpus[rows] + request.gpus) * 100 // gpus)
        return scores // (2 + _PACKING_GPU_WEIGHT)

    def bind(self, request: Request, row: int) -> None:
        """Take the room that a job requests on a node."""
        self._count(request, row, -1)

    def release(self, request: Request, row: int) -> None:
        """Give that room back."""
        self._count(request, row, 1)

    def _count(self, request: Request, row: int, sign: int) -> None:
        cpu, memory, gpus, nominal_cpu, nominal_memory = self._cells
        millicores, size = request.nominal
        cpu[row] += sign * request.millicores
        memory[row] += sign * request.memory
        gpus[row] += sign * request.gpus
        nominal_cpu[row] += sign * millicores
        nominal_memory[row] += sign * size
        self._pods[row] -= sign
        self.takes_more[row] = self._pods[row] < MAX_PODS_PER_NODE

    def _sample(self, feasible: Ints) -> Ints:
        """The first feasible nodes from where the last cycle stopped, wrapping round."""
        if len(feasible) <= self._sample_size:
            return feasible
        first = int(feasible.searchsorted(self._start))
        rows = feasible.take(np.arange(first, first + self._sample_size + 1), mode="wrap")
        self._start = int(rows[-1])
        return rows[:-1]


def _rules(job: Job) -> Hashable:
    return bool(job.gpus), job.gpu_vendor, job.gpu_models, job.node_terms
