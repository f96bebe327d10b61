"""Writes NodeHardware and the twin's controlStatus: on a change, and else as a heartbeat."""

import asyncio
import time
from collections.abc import Callable, Mapping

from msgspec.structs import replace

from joulie.agent.view import ClusterView
from joulie.api.core import ObjectMeta
from joulie.api.hardware import HardwareSpec, HardwareStatus, NodeHardware
from joulie.api.labels import object_names
from joulie.api.times import format_time, parse_time
from joulie.api.twin import ControlResult
from joulie.kube.client import KubeClient
from joulie.kube.errors import Conflict, KubeError, NotFound
from joulie.kube.patches import merge_patch
from joulie.kube.resources import NODE_HARDWARES, NODE_TWINS

HEARTBEAT_SECONDS = 300.0


class StatusWriter:
    """Writes one node's NodeHardware and its twin's results. Failures are `KubeError`s."""

    def __init__(
        self,
        client: KubeClient,
        view: ClusterView,
        node: str,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._client = client
        self._view = view
        self._node = node
        self._clock = clock
        self._lock = asyncio.Lock()
        self._sent: HardwareStatus | None = None
        self._stored: NodeHardware | None = None

    async def hardware(self, describe: Callable[[], HardwareStatus]) -> HardwareStatus:
        """Write NodeHardware's status if needed, and return what the server then holds.

        Callers take turns, and `describe` is called in turn, so that no old status lands last.
        """
        async with self._lock:
            status, cached, stored = describe(), self._view.hardware(self._node), self._stored
            if stored and cached and status == self._sent:
                intact = cached.status == stored.status
                if intact and not self._due(stored.status.updated_at):
                    return stored.status
            self._sent = None
            stamped = replace(status, updated_at=format_time(self._clock()))
            try:
                self._stored = await self._patch(cached or await self._create(), stamped)
            except NotFound:
                self._stored = await self._patch(await self._create(), stamped)
            self._sent = status
            return self._stored.status

    async def results(self, results: Mapping[str, ControlResult | None]) -> None:
        """Patch the twin's results, by field of `ControlStatus`; `None` removes one."""
        if (twin := self._view.twin(self._node)) is None:
            return
        changes: dict[str, ControlResult | None] = {}
        for field, result in results.items():
            old: ControlResult | None = getattr(twin.reported, field)
            if old and result == replace(old, updated_at="") and not self._due(old.updated_at):
                continue
            changes[field] = result and replace(result, updated_at=format_time(self._clock()))
        if patch := merge_patch(twin.reported, replace(twin.reported, **changes)):
            try:
                body = {"status": {"controlStatus": patch}}
                await self._client.patch(NODE_TWINS, twin.name, body, subresource="status")
            except NotFound:
                return

    def _due(self, updated_at: str | None) -> bool:
        return abs(self._clock() - (parse_time(updated_at) or 0)) >= HEARTBEAT_SECONDS

    async def _patch(self, hardware: NodeHardware, status: HardwareStatus) -> NodeHardware:
        patch = [
            {"op": "test", "path": "/spec/nodeName", "value": self._node},
            {"op": "add", "path": "/status", "value": status},
        ]
        name = hardware.metadata.name
        return await self._client.patch(NODE_HARDWARES, name, patch, subresource="status")

    async def _create(self) -> NodeHardware:
        for name in object_names(self._node):
            body = {"metadata": ObjectMeta(name), "spec": HardwareSpec(self._node)}
            try:
                return await self._client.create(NODE_HARDWARES, body)
            except Conflict:
                existing = await self._client.get(NODE_HARDWARES, name)
                if existing.spec.node_name == self._node:
                    return existing
        raise KubeError(f"other nodes' NodeHardware objects have both names of {self._node}")
