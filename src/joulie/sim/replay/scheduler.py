"""kube-scheduler 1.34 as far as it decides where a pod goes."""

import random
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from joulie.api.taints import SOFT_TAINTS, STANDBY_RANK
from joulie.control.columns import Flags, Ints
from joulie.control.pods import PodInfo
from joulie.sim.replay.spread import Spread, Topology
from joulie.sim.world.feasibility import (
    accepts_gpu,
    accepts_labels,
    requestable,
    tolerates,
    untolerated,
)
from joulie.sim.world.jobs import Job
from joulie.sim.world.machines import Machine

_LEAST_SAMPLE = 100
_LEAST_SAMPLE_PCT = 5
_EXTENDER_SCALE = 10
_MOST_RESOURCE_POINTS = 200
_TAINT_WEIGHT, _SPREAD_WEIGHT = 3, 2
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
    spread: Spread | None = None  # of its owner's replicas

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
    allowed: Flags = _selected(machines, jobs) & (_by_taints(machines, jobs, tolerates) > 0)
    return allowed


def _selected(machines: Sequence[Machine], jobs: Sequence[Job]) -> Flags:
    """The same, whatever their taints."""
    examples = {_rules(job): job for job in jobs}.values()
    selected = [
        accepts_gpu(j, m) and accepts_labels(j, m.labels) for j in examples for m in machines
    ]
    return np.array(selected, dtype=bool).reshape(len(examples), len(machines))


def _by_taints(
    machines: Sequence[Machine], jobs: Sequence[Job], answer: Callable[[Job, Machine], int]
) -> Ints:
    """An answer that depends only on a node's taints, by distinct set of rules and by node."""
    examples = {_rules(job): job for job in jobs}.values()
    kinds = {machine.taints: machine for machine in machines}
    columns = {taints: column for column, taints in enumerate(kinds)}
    answers = np.array([answer(j, m) for j in examples for m in kinds.values()], dtype=np.int64)
    return answers.reshape(len(examples), len(kinds))[:, [columns[m.taints] for m in machines]]


def _soft_taints(job: Job, machine: Machine) -> int:
    return untolerated(job, (t for t in machine.taints if t.effect == "PreferNoSchedule"))


def rules_of(jobs: Sequence[Job]) -> list[int]:
    """Each job's row of `allowed_nodes`."""
    rows: dict[Hashable, int] = {}
    return [rows.setdefault(_rules(job), len(rows)) for job in jobs]


class Scheduler:
    """Filters and scores nodes for pods, and keeps count of the room that is left on each."""

    def __init__(
        self,
        machines: Sequence[Machine],
        jobs: Sequence[Job],
        chance: random.Random,
        extender: Extender | None = None,
        extender_weight: int = 1,
    ) -> None:
        self.configure(extender, extender_weight)
        self._chance = chance
        self._cpu, self._memory = np.array([requestable(m) for m in machines], dtype=np.int64).T
        self.free_cpu, self.free_memory = self._cpu.astype(np.int32), self._memory.copy()
        self._gpus = np.array([machine.gpu_count for machine in machines])
        self.free_gpus = self._gpus.astype(np.int32)  # narrow, as every cycle reads every node
        self.untainted: Flags = np.ones(len(machines), dtype=bool)
        self.ranks: Ints | None = None  # the number of Joulie's soft taints on each node
        self._pods_left = [machine.max_pods for machine in machines]
        self.takes_more: Flags = np.array(self._pods_left) > 0
        self._nominal_free_cpu, self._nominal_free_memory = self._cpu.copy(), self._memory.copy()
        free = self.free_cpu, self.free_memory, self.free_gpus
        # Changing one cell through a view takes a third of the time that numpy does.
        self._cells = [a.data for a in (*free, self._nominal_free_cpu, self._nominal_free_memory)]
        self._sample_size = sample_size(len(machines))
        self._start = 0

        by_rules = {_rules(job): job for job in jobs}
        self._rules = {rules: index for index, rules in enumerate(by_rules)}
        examples = list(by_rules.values())
        self._selected = _selected(machines, examples)
        self.allowed: Flags = self._selected & (_by_taints(machines, examples, tolerates) > 0)
        soft_taints = _by_taints(machines, examples, _soft_taints)
        self._soft_taints = soft_taints if soft_taints.any() else None
        ranks = [SOFT_TAINTS[:rank] for rank in range(STANDBY_RANK + 1)]
        self._untolerated = np.array([[untolerated(j, own) for own in ranks] for j in examples])
        self._topology = Topology(machines)
        self._spreads: dict[str, Spread] = {}

    def configure(self, extender: Extender | None, weight: int, *, packing: bool = False) -> None:
        """Set its extender, and with `packing` a bin-packing profile in place of the default."""
        self._own_scores = self.packing_scores if packing else self.resource_scores
        self._extender, self._weight = extender, weight

    def request(self, job: Job) -> Request:
        """The job as the scheduler sees it."""
        rules, spread = self._rules[_rules(job)], None
        if job.service and job.owner and not (spread := self._spreads.get(job.owner)):
            spread = self._spreads[job.owner] = Spread(job, self._topology, self._selected[rules])
        return Request(*requestable(job), job.gpus, rules, job.performance, spread)

    def has_room(self, request: Request, row: int) -> bool:
        """Whether a node has the resources left for a pod, whatever its rules say."""
        cpu, memory, gpus = self._cells[:3]
        fits = request.millicores <= cpu[row] and request.memory <= memory[row]
        return fits and request.gpus <= gpus[row] and self._pods_left[row] > 0

    def feasible(self, request: Request) -> Ints:
        """The rows that pass the scheduler's own filters."""
        passed: Flags = self.allowed[request.rules] & self.takes_more & self.untainted
        passed &= self.free_cpu >= request.millicores
        passed &= self.free_memory >= request.memory
        if request.gpus:
            passed &= self.free_gpus >= request.gpus
        if request.spread and request.spread.is_required:
            passed &= request.spread.filter()
        return passed.nonzero()[0]

    def admitted(self, pod: PodInfo, rows: Ints) -> Ints:
        """Those of the rows that pass the extender's filter."""
        return rows[self._extender.filter(pod, rows)] if self._extender else rows

    def choose(self, request: Request, pod: PodInfo, feasible: Ints) -> int | None:
        """One scheduling cycle. `None` if the extender refuses every node of the sample."""
        rows = self.admitted(pod, self._sample(feasible))
        if len(rows) <= 1:
            return int(rows[0]) if len(rows) else None
        rows = self.best(request, pod, rows)
        return rows.item(self._chance.randrange(len(rows)))

    def best(self, request: Request, pod: PodInfo, rows: Ints) -> Ints:
        """Those of the rows that have the highest total score."""
        lead = None
        if self._extender:
            lead = self._extender.prioritize(pod, rows) * (self._weight * _EXTENDER_SCALE)
        if self._soft_taints is not None or self.ranks is not None or request.spread:
            lead = self._rule_scores(request, rows) + (0 if lead is None else lead)
        if lead is not None:
            # The resource scores are worked out only for the nodes that they could make win.
            contends = lead >= lead.item(lead.argmax()) - _MOST_RESOURCE_POINTS
            if len(rows := rows[contends]) == 1:
                return rows
            lead = lead[contends]
        scores = self._own_scores(request, rows) + (0 if lead is None else lead)
        best: Ints = rows[scores == scores.max()]
        return best

    def _rule_scores(self, request: Request, rows: Ints) -> Ints:
        """TaintToleration plus PodTopologySpread, less what all the rows get alike."""
        scores: Ints = np.zeros(len(rows), dtype=np.int64)
        taints = scores if self._soft_taints is None else self._soft_taints[request.rules, rows]
        if self.ranks is not None:
            taints = taints + self._untolerated[request.rules, self.ranks[rows]]
        if taints is not scores:
            scores -= _TAINT_WEIGHT * (100 * taints // max(1, taints.max()))
        if request.spread:
            scores += _SPREAD_WEIGHT * request.spread.scores(rows)
        return scores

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
        """MostAllocated, with GPUs counted for a pod that asks for any."""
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
        self._pods_left[row] += sign
        self.takes_more[row] = self._pods_left[row] > 0
        if request.spread:
            request.spread.count(row, -sign)

    def _sample(self, feasible: Ints) -> Ints:
        """The first feasible nodes from where the last cycle stopped, wrapping round."""
        if len(feasible) <= self._sample_size:
            return feasible
        first = int(feasible.searchsorted(self._start))
        rows = feasible.take(np.arange(first, first + self._sample_size + 1), mode="wrap")
        self._start = int(rows[-1])
        return rows[:-1]


def _rules(job: Job) -> Hashable:
    return bool(job.gpus), job.gpu_vendor, job.gpu_models, job.node_terms, job.tolerations
