"""Shares the energy that the facility account books for each node among the pods that ran on it.

A pod is charged all that its GPUs draw while it holds them, and the CPUs' energy above idle in
proportion to the cores that it keeps busy.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

from joulie.api.units import Watts
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.node import SimNode, StepEnergy
from joulie.sim.simulator.runs.records import JobRecord, NodeEnergy
from joulie.sim.world.tasks import Task
from joulie.sim.world.traits import JobTraits


class _ChargedNode(NamedTuple):
    """A node's record in the run, the idle power of its parts, and the base load that rests."""

    record: NodeEnergy
    idle_cpus_watts: Watts
    idle_gpu_watts: Watts
    base_load: JobTraits | None


class RunEnergy:
    """Charges a run with the energy of the cluster's nodes, whose base load rests meanwhile."""

    def __init__(self, fleet: SimFleet, records: dict[str, NodeEnergy]) -> None:
        self._fleet, self._records = fleet, records
        self._nodes: dict[SimNode, _ChargedNode] = {}

    def charge(self, jobs: Mapping[Task, JobRecord]) -> None:
        """Share out the fleet's last step; call it once after each. `jobs` are the run's own.

        A node is charged from the step after the one in which the run first finds it.
        """
        present = dict.fromkeys(self._fleet.in_cluster())
        for node, charged in list(self._nodes.items()):
            _share(self._fleet.account.last_step[node], charged, jobs)
            if node not in present:
                self._remove(node)
        for node in present:
            if node not in self._nodes:
                self._add(node)

    def close(self) -> None:
        """Stop charging, and give each node its base load back."""
        for node in list(self._nodes):
            self._remove(node)

    def _add(self, node: SimNode) -> None:
        hardware = node.hardware
        profile = node.spec.pool.profile if node.spec else node.description.node_class
        self._nodes[node] = _ChargedNode(
            self._records.setdefault(node.name, NodeEnergy(profile)),
            hardware.machine.sockets * hardware.socket.operate(0.0, math.inf)[0],
            hardware.gpu.idle_watts,
            hardware.background,
        )
        if hardware.background:
            hardware.set_background(None)

    def _remove(self, node: SimNode) -> None:
        if base_load := self._nodes.pop(node).base_load:
            node.hardware.set_background(base_load)


def _share(step: StepEnergy, node: _ChargedNode, jobs: Mapping[Task, JobRecord]) -> None:
    began, now, used, account = step.start_s, step.end_s, step.joules, node.record
    cpu, gpus = sum(used.sockets), list(used.gpus)
    account.cpu_joules += cpu
    account.gpu_joules += sum(gpus)
    account.platform_joules += used.rest

    held_s = {task: min(task.end_s, now) - began for task in step.tasks if task.end_s > began}
    busy = {
        task: task.job.cores * task.traits.cpu_utilization * seconds
        for task, seconds in held_s.items()
        if not task.paused
    }
    all_busy = sum(busy.values())
    above_idle = max(0.0, cpu - node.idle_cpus_watts * (now - began)) if all_busy else 0.0
    account.idle_joules += cpu - above_idle
    for task, seconds in held_s.items():
        own_cpu = above_idle * busy.get(task, 0.0) / all_busy if all_busy else 0.0
        own_gpu, afterwards = 0.0, node.idle_gpu_watts * (now - began - seconds)
        for index in task.gpus:
            share = max(0.0, gpus[index] - afterwards)
            gpus[index] -= share
            own_gpu += share
        if record := jobs.get(task):
            record.cpu_joules += own_cpu
            record.gpu_joules += own_gpu
        else:
            account.other_pods_joules += own_cpu + own_gpu
    account.idle_joules += sum(gpus)
