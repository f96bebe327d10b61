"""The cluster as the controller sees it: watch caches, and which changes call for a new plan."""

import asyncio
import logging
import time
from functools import lru_cache
from typing import Any

import msgspec
from msgspec.structs import replace

from joulie.api import labels
from joulie.api.core import Node
from joulie.api.gpus import gpu_count
from joulie.api.hardware import HardwareStatus, NodeHardware
from joulie.api.hosts import Host, HostStatus, has_sleep_marks
from joulie.api.quantities import parse_quantity
from joulie.api.times import parse_time
from joulie.api.twin import NodeTwin, sleep_phase
from joulie.api.units import Seconds
from joulie.control.conditions import AGENT_SILENCE
from joulie.control.facts import NodeFacts
from joulie.control.loads import allocatable
from joulie.controller.assume_cache import AssumeCache
from joulie.controller.pods import PodCensus
from joulie.controller.settings import Settings
from joulie.controller.sleep.bmcs import Bmcs
from joulie.controller.sleep.volumes import LocalVolumes
from joulie.devices.faults import DeviceError
from joulie.kube.client import KubeClient, decode
from joulie.kube.errors import Forbidden, NotFound
from joulie.kube.informer import Informer, whole
from joulie.kube.release import ReleaseWatch
from joulie.kube.resources import HOSTS, NODE_HARDWARES, NODE_TWINS
from joulie.service.lifecycle import Work

log = logging.getLogger(__name__)

MANAGER = "joulie-controller-manager"
# On each twin that the controller planned. It deletes no other.
MANAGED_BY = "app.kubernetes.io/managed-by"

# After an outage the watches return one by one. Planning without the pods lifts every cap.
_PATIENCE: Seconds = 30.0
_NO_FACTS = NodeFacts(reported=False, cpu_model="")

object_names = lru_cache(maxsize=2**16)(labels.object_names)


def is_ours(twin: NodeTwin) -> bool:
    return twin.metadata.labels.get(MANAGED_BY) == MANAGER


def last_gpu_result(twin: NodeTwin | None) -> str:
    report = twin.status.control_status if twin else None
    return report.gpu.result if report and report.gpu else ""


class ClusterCache:
    def __init__(self, client: KubeClient, settings: Settings) -> None:
        self.changed = asyncio.Event()
        self.nodes = AssumeCache(client, HOSTS, self._kept, self._node_changed, _salvaged)
        self.twins = AssumeCache(client, NODE_TWINS, whole, self._twin_changed)
        self.hardware: Informer[NodeHardware, NodeHardware] = Informer(
            client, NODE_HARDWARES, _if_published, on_change=self._hardware_changed
        )
        self.pods = PodCensus(client, settings, self.changed.set)
        self.release = ReleaseWatch(client, self.changed.set)
        self.bmcs = Bmcs(client, settings.namespace, self.changed.set)
        self.volumes = LocalVolumes(client, self.changed.set)
        self.bmc_faults: dict[str, DeviceError] = {}  # of the last call, by node
        self.sleepers: set[str] = set()  # nodes that are not awake, or are still marked so
        self.eco_since: dict[str, float] = {}  # when each eco label was first seen; monotonic
        self.writing: set[str] = set()  # nodes with a write of ours under way
        self.unpowered: frozenset[str] = frozenset()  # asleep, and no budget has watts for them
        self.unpowered_is_stale = False  # then no node may wake
        self._settings = settings
        self._waiting_since: float | None = None

    @property
    def informers(self) -> list[Informer[Any, Any]]:
        return [self.nodes.informer, self.twins.informer, *self._dispensable]

    @property
    def _dispensable(self) -> list[Informer[Any, Any]]:
        for_sleep: list[Informer[Any, Any]] = [self.bmcs.informer, self.volumes.informer]
        return [self.hardware, self.pods.informer, *(for_sleep if self._settings.sleeps else ())]

    def watches(self) -> list[Work]:
        return [self.release.run(), *(informer.run() for informer in self.informers)]

    def synced(self) -> bool:
        return self.release.known and all(i.synced.is_set() for i in self.informers)

    def can_plan(self, now: float) -> bool:
        """Nodes and twins are needed. The rest is waited for, but not for ever."""
        if not (self.release.known and self.nodes.informer.current and self.twins.informer.current):
            self._waiting_since = None
            return False
        missing = [i for i in self._dispensable if not i.current]
        # A restarting API server forbids everything for a moment, so only a first refusal is final.
        if all(
            isinstance(i.failure, Forbidden | NotFound) and not i.synced.is_set() for i in missing
        ):
            self._waiting_since = None
            return True
        if self._waiting_since is None:
            self._waiting_since = now
        return now - self._waiting_since > _PATIENCE and all(i.failure for i in missing)

    def exclusion(self, name: str) -> str:
        """Why the node is not planned; empty if it is."""
        node = self.nodes.items.get(name)
        if self.release.release_id:
            return "the cluster is released"
        if node is None or node.metadata.deletion_timestamp:
            return "the node is deleted"
        if not self._settings.node_selector.matches(node.metadata.labels):
            return "the node does not match NODE_SELECTOR"
        if node.metadata.labels.get(self._settings.reserved_label, "").lower() == "true":
            return "the node is reserved"
        return "the node is cordoned or malformed" if node.spec.unschedulable else ""

    def twin_of(self, node: str) -> NodeTwin | None:
        for name in object_names(node):
            if (twin := self.twins.items.get(name)) and twin.spec.node_name == node:
                return twin
        return None

    def hardware_of(self, node: str) -> NodeHardware | None:
        for name in object_names(node):
            if (hardware := self.hardware.items.get(name)) and hardware.spec.node_name == node:
                return hardware
        return None

    def wrote(self, obj: Host | NodeTwin) -> None:
        if isinstance(obj, NodeTwin):
            self.twins.wrote(obj)
            return
        try:
            node = self._kept(obj)
        except ValueError:
            node = _as_cordoned(obj)
        self.nodes.wrote(node)

    def _kept(self, node: Host) -> Host:
        """Raises `ValueError` on the quantities that planning would trip over."""
        status = node.status
        gpu_count(node)
        parse_quantity(status.capacity.get("cpu", 0))
        if self._settings.is_adaptive:
            allocatable(node, _NO_FACTS)
        elif not has_sleep_marks(node) and node.metadata.name not in self.sleepers:
            return replace(node, status=replace(status, conditions=()))
        ready = tuple(condition for condition in status.conditions if condition.type == "Ready")
        return replace(node, status=replace(status, conditions=ready))

    def _note_sleep(self, name: str) -> None:
        node = self.nodes.items.get(name)
        if node and (has_sleep_marks(node) or sleep_phase(self.twin_of(name)) != "awake"):
            self.sleepers.add(name)
        else:
            self.sleepers.discard(name)

    def _node_changed(self, old: Host | None, new: Host | None) -> None:
        if node := new or old:
            self._note_sleep(node.metadata.name)
        if old and not new:
            self.bmc_faults.pop(old.metadata.name, None)
            if has_sleep_marks(old):
                log.warning(
                    "deleted while not awake, so it is left as it is",
                    extra={"node": old.metadata.name},
                )
            self.eco_since.pop(old.metadata.name, None)
        elif new and new.metadata.labels.get(self._settings.profile_label) == "eco":
            self.eco_since.setdefault(new.metadata.name, time.monotonic())
        elif new:
            self.eco_since.pop(new.metadata.name, None)
        retainted = old and new and self._settings.is_adaptive and old.spec != new.spec
        if retainted or _node_essence(old) != _node_essence(new):
            self.changed.set()

    def _twin_changed(self, old: NodeTwin | None, new: NodeTwin | None) -> None:
        if (twin := new or old) and (twin.status.sleep or twin.spec.node_name in self.sleepers):
            self._note_sleep(twin.spec.node_name)
        if old and new and new.spec.node_name in self.writing:
            matters = old.spec != new.spec or last_gpu_result(old) != last_gpu_result(new)
        else:
            matters = _twin_essence(old) != _twin_essence(new)
        if matters:
            self.changed.set()

    def _hardware_changed(self, _: str, old: NodeHardware | None, new: NodeHardware | None) -> None:
        if old and new and old.spec == new.spec:
            was_current = time.time() - (parse_time(old.status.updated_at) or 0) < AGENT_SILENCE
            is_current = time.time() - (parse_time(new.status.updated_at) or 0) < AGENT_SILENCE
            only_a_heartbeat = replace(old.status, updated_at=new.status.updated_at) == new.status
            if only_a_heartbeat and was_current == is_current:
                return
        self.changed.set()


def _node_essence(node: Node | None) -> object:
    if node is None:
        return None
    metadata = node.metadata
    notes = (
        metadata.annotations.get(labels.OWNED_LABEL),
        metadata.annotations.get(labels.SLEEP_RECORD),
    )
    return metadata.labels, notes, metadata.deletion_timestamp, node.spec.unschedulable, node.status


def _twin_essence(twin: NodeTwin | None) -> object:
    if twin is None:
        return None
    ours = replace(twin.status, control_status=None)
    return twin.spec, is_ours(twin), ours, last_gpu_result(twin)


def _salvaged(raw: msgspec.Raw) -> Host:
    return _as_cordoned(decode(raw, Host))


def _as_cordoned(node: Host) -> Host:
    """A node that cannot be read is not planned, but our marks must still be taken off."""
    status = HostStatus(conditions=node.status.conditions, node_info=node.status.node_info)
    return Host(node.metadata, replace(node.spec, unschedulable=True), status)


def _if_published(hardware: NodeHardware) -> NodeHardware | None:
    """An agent creates the object first and fills in its status next."""
    inventory = replace(hardware.status, journal=None, release=None)
    return None if inventory == HardwareStatus() else replace(hardware, status=inventory)
