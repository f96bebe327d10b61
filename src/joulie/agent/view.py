"""What the agent knows of the cluster. On a node it watches that node's objects and no others."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from joulie.api.core import Node, NodeStatus, ObjectMeta
from joulie.api.hardware import NodeHardware
from joulie.api.labels import object_names
from joulie.api.twin import ControlStatus, NodeTwin, TwinSpec
from joulie.api.units import Seconds
from joulie.kube.client import EVERYTHING, KubeClient, Scope
from joulie.kube.errors import NotFound
from joulie.kube.informer import Informer
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import NODE_HARDWARES, NODE_TWINS, NODES
from joulie.service.lifecycle import in_background

_STARTING_POLL_SECONDS = 0.05
_POLL_SECONDS = 1.0
_SLOW_START_SECONDS = 2.0


@dataclass(frozen=True)
class TwinView:
    """The parts of a NodeTwin that concern the agent, so that other changes wake nothing."""

    name: str
    uid: str
    spec: TwinSpec
    reported: ControlStatus


class ClusterView:
    """Watch caches of the agent's Nodes, NodeTwins and NodeHardware, and of the release marker.

    `known` says that all are filled, `slow_start` that filling them is taking a while, and
    `timed_out` that the Nodes or twins have been unreadable for longer than allowed.
    """

    def __init__(
        self,
        client: KubeClient,
        nodes: str | Callable[[str], bool],
        read_timeout: Seconds,
        on_change: Callable[[str | None], None],
    ) -> None:
        """`nodes` is one name, or a test of names. `on_change(None)` concerns every node."""
        self.known = False
        self.timed_out = False
        self.slow_start = False
        self._read_timeout = read_timeout
        self._on_change = on_change
        if isinstance(nodes, str):
            self._owns: Callable[[str], bool] = nodes.__eq__
            node_scope, scopes = Scope.named(nodes), [*map(Scope.named, object_names(nodes))]
        else:
            self._owns, node_scope, scopes = nodes, EVERYTHING, [EVERYTHING]
        self._nodes = Informer(
            client, NODES, self._keep_node, node_scope, lambda name, *_: on_change(name)
        )
        self._twins = [
            Informer(client, NODE_TWINS, self._keep_twin, scope, self._object_changed)
            for scope in scopes
        ]
        self._hardware = [
            Informer(client, NODE_HARDWARES, self._keep_hardware, scope, self._object_changed)
            for scope in scopes
        ]
        self._release = ReleaseWatch(client, lambda: on_change(None))

    async def run(self) -> None:
        """Run the watches until cancelled, and keep the three flags up to date."""
        intent: list[Informer[Any, Any]] = [self._nodes, *self._twins]
        informers = [*intent, *self._hardware]
        started = time.monotonic()
        async with in_background(self._release.run(), *(each.run() for each in informers)):
            while True:
                known = self._release.known and all(each.synced.is_set() for each in informers)
                failing = (each.failing_since or math.inf for each in intent)
                blind_since = min(failing) if known else started
                blind_for = time.monotonic() - blind_since
                slow_start = not known and blind_for >= _SLOW_START_SECONDS
                state = known, blind_for >= self._read_timeout, slow_start
                if state != (self.known, self.timed_out, self.slow_start):
                    self.known, self.timed_out, self.slow_start = state
                    self._on_change(None)
                starting = not known and time.monotonic() - started < 10 * _POLL_SECONDS
                await asyncio.sleep(_STARTING_POLL_SECONDS if starting else _POLL_SECONDS)

    def is_ready(self) -> bool:
        """Whether all are filled, and no CRD has been deleted since."""
        failures = [each.failure for each in self._twins] + [e.failure for e in self._hardware]
        return self.known and not any(isinstance(each, NotFound) for each in failures)

    @property
    def release_id(self) -> str | None:
        """The uid of the release marker, or `None` if the cluster is not released."""
        return self._release.release_id

    @property
    def node_names(self) -> list[str]:
        """The Nodes that this agent is responsible for."""
        return list(self._nodes.items)

    def node(self, name: str) -> Node | None:
        """The cached Node, with only the fields that the agent reads."""
        return self._nodes.items.get(name)

    def twin(self, node: str) -> TwinView | None:
        """The node's twin, under either of the names that it may have."""
        twins = (each.items.get(name) for name in object_names(node) for each in self._twins)
        return next((twin for twin in twins if twin and twin.spec.node_name == node), None)

    def hardware(self, node: str) -> NodeHardware | None:
        """The node's NodeHardware, under either of the names that it may have."""
        found = (each.items.get(name) for name in object_names(node) for each in self._hardware)
        return next((each for each in found if each and each.spec.node_name == node), None)

    def _keep_node(self, node: Node) -> Node | None:
        if not self._owns(node.metadata.name):
            return None
        status = NodeStatus(
            node.status.capacity, node.status.allocatable, node_info=node.status.node_info
        )
        return Node(ObjectMeta(node.metadata.name, labels=node.metadata.labels), status=status)

    def _keep_twin(self, twin: NodeTwin) -> TwinView | None:
        if not self._owns(twin.spec.node_name) or twin.metadata.deletion_timestamp:
            return None
        reported = twin.status.control_status or ControlStatus()
        return TwinView(twin.metadata.name, twin.metadata.uid, twin.spec, reported)

    def _keep_hardware(self, hardware: NodeHardware) -> NodeHardware | None:
        return hardware if self._owns(hardware.spec.node_name) else None

    def _object_changed(self, _: str, *versions: TwinView | NodeHardware | None) -> None:
        for node in {version.spec.node_name for version in versions if version}:
            self._on_change(node)
