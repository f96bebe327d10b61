"""The modelled nodes: one piece of simulated hardware for each selected Node."""

import logging
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from joulie.api.units import Joules, Seconds, Watts
from joulie.sim.simulator.descriptions import NodeDescription
from joulie.sim.world import node as physics
from joulie.sim.world.models import Reference

log = logging.getLogger(__name__)


@dataclass
class ModelledNode:
    """The hardware, and the settings that it was last given."""

    hardware: physics.Node
    description: NodeDescription
    cpu_cap_watts: Watts = 0.0
    throttle_pct: int = 0
    last_action: str = ""
    last_result: str = ""
    last_update: Seconds | None = None
    boot_id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def boot(self) -> None:
        """No setting outlives the operating system."""
        self.boot_id, self.throttle_pct = str(uuid.uuid4()), 0
        self.hardware.throttle_cpu(0.0)
        self.hardware.cap_gpu(None)
        self.cap_cpus(self.description.cpu_caps.initial)

    def cap_cpus(self, watts: Watts) -> None:
        self.cpu_cap_watts = min(watts, self.description.cpu_caps.most)
        self.hardware.cap_cpu(self.cpu_cap_watts / self.hardware.machine.sockets)


class Fleet:
    """Times are Unix seconds. Only `advance` moves them: a read or a control never does."""

    def __init__(self, seed: int, now: Seconds) -> None:
        self.nodes: dict[str, ModelledNode] = {}
        self.now = now
        self.departed_joules: Joules = 0.0  # used by machines that are no longer here
        self._seed = seed
        self._reference: Reference | None = None
        self._warned: set[str] = set()

    def follow(self, described: Mapping[str, NodeDescription]) -> None:
        """Add and drop nodes. One whose hardware changed is a new machine, without limits."""
        for name, known in list(self.nodes.items()):
            description = described.get(name)
            if description is known.description:
                continue
            if description and _hardware_of(description) == _hardware_of(known.description):
                known.description = description
            else:
                self.departed_joules += self.nodes.pop(name).hardware.energy.wall
        for name in sorted(described.keys() - self.nodes.keys()):
            # Fixed by the first fleet seen, so that a node joining changes no running pod's pace.
            self._reference = self._reference or Reference.of(
                [each.machine for each in described.values()]
            )
            self.nodes[name] = self._new_node(described[name], self._reference)

    def advance(self, now: Seconds) -> None:
        self.now = now
        for node in self.nodes.values():
            boots = node.hardware.boots
            node.hardware.advance(now)
            if node.hardware.boots != boots:
                node.boot()
            stated = node.hardware.machine.overrides
            if stated.cpu_cooling.throttle_c or stated.gpu_cooling.throttle_c:
                node.hardware.check_heat()

    def _new_node(self, description: NodeDescription, reference: Reference) -> ModelledNode:
        machine = description.machine
        node = ModelledNode(physics.Node(machine, reference, self._seed, self.now), description)
        node.hardware.check_heat()
        node.cap_cpus(description.cpu_caps.initial)
        identity = {"node": machine.name, "cpu": machine.cpu_model, "gpu": machine.gpu_model}
        log.info("modelling a node", extra=identity | {"class": description.node_class})
        for warning in set(description.warnings) - self._warned:
            self._warned.add(warning)
            log.warning("%s", warning, extra={"node": machine.name})
        return node


def _hardware_of(description: NodeDescription) -> object:
    return replace(description.machine, labels={}), description.cpu_caps
