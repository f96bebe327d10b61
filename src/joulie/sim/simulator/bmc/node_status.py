"""Makes each fake Node show what a real one does: which machine it is, which boot, and if up."""

import asyncio
import logging
from typing import Any

from msgspec import field

from joulie.api.core import Model, Object
from joulie.api.times import format_time
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.informer import Informer
from joulie.kube.resources import NODES, Resource
from joulie.service.lifecycle import in_background
from joulie.sim.simulator.clock import wall_time
from joulie.sim.simulator.descriptions import is_fake
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.world.manifests import READY, system_uuid
from joulie.sim.world.sleep import PowerState

log = logging.getLogger(__name__)

_PAUSE_SECONDS = 0.25
_STOPPING = {"status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"}
_SILENT = {"status": "Unknown", "reason": "NodeStatusUnknown", "message": "the node is not up"}
_READINESS = {
    PowerState.ON: READY,
    PowerState.STOPPING: READY | _STOPPING,
    PowerState.OFF: READY | _SILENT,
    PowerState.BOOTING: READY | _SILENT,
}


class _NodeSystemInfo(Model, frozen=True):
    """The machine's and the boot's ids in a Node's `status.nodeInfo`."""

    system_uuid: str = field(default="", name="systemUUID")
    boot_id: str = field(default="", name="bootID")


class _FakeNodeStatus(Model, frozen=True):
    """The parts of a Node's status that the simulator writes."""

    node_info: _NodeSystemInfo = field(default_factory=_NodeSystemInfo)
    conditions: tuple[dict[str, Any], ...] = ()  # whole, as the others are written back


class _FakeNode(Object, frozen=True):
    """A Node, with only the status that the simulator writes."""

    status: _FakeNodeStatus = field(default_factory=_FakeNodeStatus)


_NODES = Resource(NODES.api_version, NODES.kind, NODES.plural, _FakeNode)


async def report_nodes(client: KubeClient, fleet: SimFleet) -> None:
    """Keep each fake Node's ids and `Ready` condition in step with its simulated node."""
    nodes = Informer(client, _NODES, _if_fake)
    async with in_background(nodes.run()):
        while True:
            await asyncio.sleep(_PAUSE_SECONDS)
            for name, node in list(nodes.items.items()):
                if not (status := _changes(node, fleet)):
                    continue
                version = {"resourceVersion": node.metadata.resource_version}
                patch = {"metadata": version, "status": status}
                try:
                    await client.patch(_NODES, name, patch, subresource="status")
                except (Conflict, NotFound):
                    continue  # the watch is about to tell
                except KubeError as exc:
                    log.warning("cannot update a Node's status: %s", exc, extra={"node": name})
                    await asyncio.sleep(20 * _PAUSE_SECONDS)
                    break


def _if_fake(node: _FakeNode) -> _FakeNode | None:
    return node if is_fake(node) else None


def _changes(node: _FakeNode, fleet: SimFleet) -> dict[str, Any]:
    name, shown = node.metadata.name, node.status
    if (simulated := fleet.nodes.get(name)) is None:
        return {}
    changes: dict[str, Any] = {}
    if shown.node_info != (identity := _NodeSystemInfo(system_uuid(name), simulated.boot_id)):
        changes["nodeInfo"] = identity
    ready = _READINESS[simulated.hardware.power_state]
    if not any(_says(each, ready) for each in shown.conditions):
        times = dict.fromkeys(("lastHeartbeatTime", "lastTransitionTime"), format_time(wall_time()))
        others = [each for each in shown.conditions if each.get("type") != "Ready"]
        changes["conditions"] = [*others, ready | times]
    return changes


def _says(condition: dict[str, Any], ready: dict[str, str]) -> bool:
    """The reason is left out, so that another writer of the same status starts no fight."""
    return all(condition.get(key) == ready[key] for key in ("type", "status"))
