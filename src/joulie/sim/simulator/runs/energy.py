"""Shares each node's energy among the pods that ran on it.

A pod is charged all that its GPUs draw while it holds them, and the CPUs' energy above idle in
proportion to the cores that it keeps busy.
"""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from joulie.sim.simulator.kubelet import Placed
from joulie.sim.simulator.runs.records import JobRecord, NodeEnergy
from joulie.sim.simulator.site import Site
from joulie.sim.world.node import Node
from joulie.sim.world.tasks import Task


class NodeMeter:
    """Silences the node's base load from its making until `close`."""

    def __init__(self, hardware: Node, account: NodeEnergy) -> None:
        self.hardware, self._account = hardware, account
        self._base_load = hardware.background
        if self._base_load:
            hardware.set_background(None)
        self._idle_watts = hardware.machine.sockets * hardware.socket.operate(0.0, math.inf)[0]
        self._read_s, self._reading = hardware.now, hardware.energy

    def close(self) -> None:
        if self._base_load:
            self.hardware.set_background(self._base_load)

    def read(self, tasks: Sequence[Task], records: Mapping[Task, JobRecord]) -> None:
        """`tasks` were there since the last reading, unless they ended; `records` are the run's."""
        hardware, account = self.hardware, self._account
        before, began = self._reading, self._read_s
        self._read_s, self._reading = now, reading = hardware.now, hardware.energy
        cpu = sum(reading.sockets) - sum(before.sockets)
        gpus = [new - old for new, old in zip(reading.gpus, before.gpus, strict=True)]
        account.cpu_joules += cpu
        account.gpu_joules += sum(gpus)
        account.platform_joules += reading.rest - before.rest

        held_s = {task: min(task.end_s, now) - began for task in tasks if task.end_s > began}
        busy = {
            task: task.job.cores * task.traits.cpu_utilization * seconds
            for task, seconds in held_s.items()
            if not task.paused
        }
        all_busy = sum(busy.values())
        above_idle = max(0.0, cpu - self._idle_watts * (now - began)) if all_busy else 0.0
        account.idle_joules += cpu - above_idle
        for task, seconds in held_s.items():
            own_cpu = above_idle * busy.get(task, 0.0) / all_busy if all_busy else 0.0
            own_gpu, afterwards = 0.0, hardware.gpu.idle_watts * (now - began - seconds)
            for index in task.gpus:
                share = max(0.0, gpus[index] - afterwards)
                gpus[index] -= share
                own_gpu += share
            if record := records.get(task):
                record.cpu_joules += own_cpu
                record.gpu_joules += own_gpu
            else:
                account.other_pods_joules += own_cpu + own_gpu
        account.idle_joules += sum(gpus)


class Meters:
    """One for each simulated node, as nodes come and go."""

    def __init__(self, site: Site, accounts: dict[str, NodeEnergy]) -> None:
        self._site, self._accounts = site, accounts
        self._meters: dict[str, NodeMeter] = {}

    def read(self, placed: Iterable[Placed], records: Mapping[Task, JobRecord]) -> None:
        site = self._site
        tasks = defaultdict(list)
        for each in placed:
            tasks[each.hardware].append(each.task)
        present = {place.hardware.machine.name: place.hardware for place in site.workplaces()}
        for name, meter in list(self._meters.items()):
            meter.hardware.advance(site.fleet.now)  # an emulated node has a tick of its own
            meter.read(tasks[meter.hardware], records)
            if present.get(name) is not meter.hardware:
                self._meters.pop(name).close()
        for name in present.keys() - self._meters.keys():
            present[name].advance(site.fleet.now)
            account = self._accounts.setdefault(name, NodeEnergy(self._profile(name)))
            self._meters[name] = NodeMeter(present[name], account)

    def close(self) -> None:
        while self._meters:
            self._meters.popitem()[1].close()

    def _profile(self, name: str) -> str:
        if emulated := self._site.emulated.get(name):
            return emulated.profile
        return self._site.fleet.nodes[name].description.node_class
