"""The true energy of each namespace and CPU time of each pod, to check the energy accounts by."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.world.node import NodeMeters, PhysicalNode
from joulie.sim.world.pod_power import background_watts, busy_cores, pod_watts
from joulie.sim.world.tasks import Task


class EnergyShares(NamedTuple):
    """The energy at the wall since the simulator started, by who used it."""

    namespaces: dict[str, Joules]
    idle: Joules
    background: Joules


class _NodeRates(NamedTuple):
    """How a node's power is shared for as long as `power` holds."""

    power: NodeMeters
    namespaces: dict[str, Watts]
    idle: Watts
    background: Watts
    cores: dict[Task, float]


class PodLedger:
    """Integrates what each pod is charged, and the cores that it keeps busy."""

    def __init__(self) -> None:
        self.cpu_seconds: dict[Task, Seconds] = {}  # of the tasks that are on a node
        self._namespaces: dict[str, Joules] = defaultdict(float)
        self._idle = self._background = 0.0
        self._rates: dict[PhysicalNode, _NodeRates] = {}

    @property
    def shares(self) -> EnergyShares:
        """A copy of the energy booked so far."""
        return EnergyShares(dict(self._namespaces), self._idle, self._background)

    def book(self, node: PhysicalNode, seconds: Seconds) -> None:
        """Add a stretch of time in which the node stays as it is now."""
        rates = self._rates.get(node)
        if rates is None or rates.power is not node.power:
            self.forget(node, keep=node.tasks)
            rates = self._rates[node] = _rates_of(node)
        self._idle += rates.idle * seconds
        self._background += rates.background * seconds
        for namespace, watts in rates.namespaces.items():
            self._namespaces[namespace] += watts * seconds
        for task, cores in rates.cores.items():
            self.cpu_seconds[task] = self.cpu_seconds.get(task, 0.0) + cores * seconds

    def forget(self, node: PhysicalNode, keep: Collection[Task] = ()) -> None:
        """Drop a node's rates and its tasks' CPU time. The energy stays booked."""
        if rates := self._rates.pop(node, None):
            for task in rates.cores.keys() - keep:
                del self.cpu_seconds[task]


def _rates_of(node: PhysicalNode) -> _NodeRates:
    namespaces: dict[str, Watts] = defaultdict(float)
    watts, background = pod_watts(node), background_watts(node)
    for task in node.tasks:
        namespaces[task.job.pod.namespace] += watts[task]
    wanted = {task: busy_cores(node, task) for task in node.tasks}
    overcommitted = max(1.0, sum(wanted.values()) / node.machine.cores)
    cores = {task: each / overcommitted for task, each in wanted.items()}
    idle = node.power.wall - background - sum(namespaces.values())
    return _NodeRates(node.power, namespaces, idle, background, cores)
