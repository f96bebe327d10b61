"""Everything that forbids a power-off, as the caches tell it and as the API server does."""

import asyncio
import logging
import socket
import time
from typing import NamedTuple

from joulie.api import labels
from joulie.api.hosts import Host
from joulie.api.pod_details import UNFINISHED_PODS
from joulie.api.units import Seconds
from joulie.control.conditions import SLEEP_ALLOWED, Finding
from joulie.controller.cluster import ClusterCache
from joulie.controller.settings import Settings
from joulie.controller.sleep.bmcs import NoSecret
from joulie.controller.sleep.power_switch import PowerSwitch
from joulie.devices.faults import DeviceError
from joulie.devices.redfish import Bmc, WrongSystem
from joulie.kube.client import KubeClient, Scope
from joulie.kube.release import MARKER_NAME, MARKER_NAMESPACE
from joulie.kube.resources import CONFIG_MAPS, DETAILED_PODS

log = logging.getLogger(__name__)

_CONTROL_PLANE_ROLES = [f"node-role.kubernetes.io/{r}" for r in ("control-plane", "master", "etcd")]
_LOOK_EVERY: Seconds = 1.0
_PROBE_EVERY: Seconds = 3600.0
# Seldom, because a BMC locks an account after a few wrong passwords.
_PROBE_AGAIN: Seconds = 300.0
_PROBES_AT_ONCE = 16
_FAULTS: dict[type, str] = {NoSecret: "NoBMCSecret", WrongSystem: "UUIDMismatch"}
_OPTED_IN = Finding(SLEEP_ALLOWED, True, "OptedIn")


class _Probe(NamedTuple):
    bmc: Bmc
    system_uuid: str
    at: float


def forbidding(node: Host, cluster: ClusterCache, own_node: str) -> str:
    """The reason for which the node must be awake whatever its BMC says; empty if none."""
    tags = node.metadata.labels
    if tags.get(labels.SLEEP, "").lower() != "true":
        return "NotOptedIn"
    if any(role in tags for role in _CONTROL_PLANE_ROLES):
        return "ControlPlaneNode"
    if node.metadata.name == own_node:
        return "ControllerNode"
    return "LocalVolume" if cluster.volumes.on(node) else ""


def sleep_allowed(node: Host, cluster: ClusterCache, own_node: str) -> Finding:
    name = node.metadata.name
    if reason := forbidding(node, cluster, own_node):
        return Finding(SLEEP_ALLOWED, False, reason)
    if not cluster.volumes.informer.current:
        return Finding(SLEEP_ALLOWED, False, "VolumesUnknown")
    if not node.boot_id:
        return Finding(SLEEP_ALLOWED, False, "NoBootID")
    bmc = cluster.bmcs.of(name)
    fault = bmc if isinstance(bmc, DeviceError) else cluster.bmc_faults.get(name)
    if fault is None:
        return _OPTED_IN
    reason = _FAULTS.get(type(fault), "BMCFailed")
    return Finding(SLEEP_ALLOWED, False, reason, str(fault))


def own_node(settings: Settings) -> str:
    return settings.own_node or socket.gethostname().lower()


class Checks:
    def __init__(
        self, client: KubeClient, switch: PowerSwitch, cluster: ClusterCache, settings: Settings
    ) -> None:
        self._client = client
        self._switch = switch
        self._cluster = cluster
        self._own_node = own_node(settings)
        self._probes: dict[str, _Probe] = {}

    async def last_look(self, node: Host) -> str:
        """Why not to power the node off after all. A cache may trail, so the server is asked."""
        name = node.metadata.name
        if not (allowed := sleep_allowed(node, self._cluster, self._own_node)).holds:
            return allowed.message.rstrip(".")
        if await self._client.find(CONFIG_MAPS, MARKER_NAME, MARKER_NAMESPACE):
            return "the cluster is released"
        scope = Scope(fields=f"spec.nodeName={name},{UNFINISHED_PODS}")
        for pod in await self._client.list_all(DETAILED_PODS, scope):
            if not pod.is_daemon_or_static:
                return f"the pod {pod.metadata.namespace}/{pod.metadata.name} is on it"
        return ""

    def note(self, name: str, fault: DeviceError | None) -> bool:
        """Keep the outcome of talking to a BMC, and say whether it is news."""
        faults = self._cluster.bmc_faults
        before = faults.pop(name, None)
        if fault:
            faults[name] = fault
        if str(before) == str(fault):
            return False
        if fault:
            log.warning("its BMC cannot be used: %s", fault, extra={"node": name})
        self._cluster.changed.set()
        return True

    async def run(self) -> None:
        """Tries the BMCs ahead of need, so that a wrong Secret shows at once."""
        while True:
            nodes = self._cluster.nodes.items
            self._probes = {name: probe for name, probe in self._probes.items() if name in nodes}
            due = [(node, bmc) for node in nodes.values() if (bmc := self._to_probe(node))]
            for first in range(0, len(due), _PROBES_AT_ONCE):
                batch = due[first : first + _PROBES_AT_ONCE]
                await asyncio.gather(*(self._probe(node, bmc) for node, bmc in batch))
            await asyncio.sleep(max(_LOOK_EVERY, len(nodes) / 500))

    def _to_probe(self, node: Host) -> Bmc | None:
        name, cluster = node.metadata.name, self._cluster
        if name in cluster.sleepers or forbidding(node, cluster, self._own_node):
            return None
        bmc, last = cluster.bmcs.of(name), self._probes.get(name)
        if isinstance(bmc, DeviceError) or cluster.exclusion(name):
            return None
        if last is None or (last.bmc, last.system_uuid) != (bmc, node.status.node_info.system_uuid):
            return bmc
        pause = _PROBE_AGAIN if name in cluster.bmc_faults else _PROBE_EVERY
        return bmc if time.monotonic() >= last.at + pause else None

    async def _probe(self, node: Host, bmc: Bmc) -> None:
        name = node.metadata.name
        self._probes[name] = _Probe(bmc, node.status.node_info.system_uuid, time.monotonic())
        try:
            await self._switch.system(node)
        except DeviceError as exc:
            self.note(name, exc)
        else:
            self.note(name, None)
