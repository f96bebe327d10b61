"""The fleet: every simulated node, on one clock and in one facility."""

import logging
from collections.abc import Mapping
from dataclasses import replace

from joulie.api.units import Seconds
from joulie.sim.simulator.descriptions import NodeDescription
from joulie.sim.simulator.facility import FacilityAccount, FacilityAir, FacilityTotals
from joulie.sim.simulator.node import SimNode
from joulie.sim.world.facility import Climate
from joulie.sim.world.jobs import Job, WorkProfile
from joulie.sim.world.node import PhysicalNode
from joulie.sim.world.profiles.cluster import ClusterSpec, SpecNode
from joulie.sim.world.speeds import ReferenceSpeeds
from joulie.sim.world.traits import draw_traits

log = logging.getLogger(__name__)

# A smaller change of the inlet is not worth solving a node's physics again.
_INLET_STEP_C = 0.05


class SimFleet:
    """All simulated nodes by name. Only `advance` moves time; a read or a control never does.

    The nodes of the cluster spec are emulated and always there, and its weather overrides
    `climate`. The label-based nodes come and go with their Nodes. Times are Unix seconds.
    """

    def __init__(
        self, seed: int, climate: Climate, now: Seconds, spec: ClusterSpec | None = None
    ) -> None:
        self.now, self.spec = now, spec
        self.air = FacilityAir(
            spec.site.over(climate) if spec else climate, spec.zones if spec else {}
        )
        self.account = FacilityAccount(self.air)
        self.totals = self.account.totals((), now)  # as of the last `add_up`
        self.nodes: dict[str, SimNode] = {}
        self._seed = seed
        self._reference: ReferenceSpeeds | None = None  # of the label-based nodes
        self._warned: set[str] = set()
        if spec:
            reference = ReferenceSpeeds.of([each.machine for each in spec.nodes.values()])
            for name, each in spec.nodes.items():
                self.nodes[name] = self._emulated_node(each, reference)

    def hardware(self, name: str) -> PhysicalNode | None:
        """Return the physics of a node, or `None` if it is not simulated."""
        return node.hardware if (node := self.nodes.get(name)) else None

    def ready_node(self, name: str) -> SimNode | None:
        """Return a node if pods can run on it: the cluster has its Node, and it is up."""
        node = self.nodes.get(name)
        return node if node and node.in_cluster and node.hardware.is_up else None

    def in_cluster(self) -> list[SimNode]:
        """Return the nodes whose Nodes the cluster has, whether they are up or not."""
        return [node for node in self.nodes.values() if node.in_cluster]

    def sync_nodes(self, described: Mapping[str, NodeDescription]) -> None:
        """Match the fleet to the cluster's Nodes.

        A label-based node whose hardware has changed is replaced by a new one, without limits.
        """
        for name, node in list(self.nodes.items()):
            description = described.get(name)
            if description is node.description or node.emulated:
                node.in_cluster = description is not None
                node.description = description or node.description
            elif description and _hardware_of(description) == _hardware_of(node.description):
                node.description = description
            else:
                self.account.keep_departed(self.nodes.pop(name))
        added = [described[name] for name in sorted(described.keys() - self.nodes.keys())]
        for description in added:
            # Fixed by the first nodes seen, so that a node joining changes no running pod's pace.
            self._reference = self._reference or ReferenceSpeeds.of(
                [each.machine for each in added]
            )
            node = self._label_based_node(description, self._reference)
            self.nodes[node.name] = node

    def advance(self, now: Seconds) -> None:
        """Run every node up to `now`, and book the energy that it used."""
        seconds, self.now = now - self.now, now
        self.air.advance(seconds)
        step = {node: node.advance(now, self.account.pods) for node in self.nodes.values()}
        self.account.book(step, seconds)
        for node in self.nodes.values():
            if node.spec:
                inlet_c = self.air.inlet_c(node.spec.pool.cooling_zone)
                if abs(inlet_c - node.hardware.inlet_c) >= _INLET_STEP_C:
                    node.hardware.set_inlet(inlet_c)

    def add_up(self) -> FacilityTotals:
        """Bring `totals` up to date, and return it."""
        self.totals = self.account.totals(self.nodes.values(), self.now)
        return self.totals

    def _emulated_node(self, spec: SpecNode, reference: ReferenceSpeeds) -> SimNode:
        hardware = PhysicalNode(spec.machine, reference, self._seed, self.now)
        load = spec.pool.base_load
        if load.cpu_util or load.gpu_util:
            profile = WorkProfile(load.cpu_util or 0.0, load.gpu_util or 0.0)
            endless = Job(spec.name, 0, 0, 0, 0, 0, profile=profile)
            hardware.set_background(draw_traits(endless, self._seed))
        return SimNode(hardware, NodeDescription(spec.machine, fake=False), spec)

    def _label_based_node(
        self, description: NodeDescription, reference: ReferenceSpeeds
    ) -> SimNode:
        machine = description.machine
        identity = {"node": machine.name, "cpu": machine.cpu_model, "gpu": machine.gpu_model}
        log.info("modelling a node", extra=identity | {"class": description.node_class})
        for warning in set(description.warnings) - self._warned:
            self._warned.add(warning)
            log.warning("%s", warning, extra={"node": machine.name})
        return SimNode(PhysicalNode(machine, reference, self._seed, self.now), description)


def _hardware_of(description: NodeDescription) -> object:
    return replace(description.machine, labels={}), description.cpu_caps
