"""Kubernetes Events: best effort, and never in the way of the work that they describe."""

import asyncio
import logging
import time
from contextlib import suppress
from typing import Any, Literal

from joulie.api.core import Model, Object, ObjectMeta
from joulie.api.times import format_time
from joulie.kube.client import KubeClient
from joulie.kube.errors import KubeError
from joulie.kube.resources import NODES, Resource

log = logging.getLogger(__name__)


class _Reference(Model, frozen=True):
    """An object that an Event names."""

    name: str = ""
    uid: str = ""


class Event(Object, frozen=True):
    """What an Event says, and of which objects."""

    involved_object: _Reference = _Reference()
    related: _Reference = _Reference()
    message: str = ""


EVENTS = Resource("v1", "Event", "events", Event)
WAITING_FOR_NODE = "WaitingForNode"  # about a pod; the related object is the node that has to boot
_NAMESPACE = "default"  # where Events about cluster-scoped objects live
_BACKLOG = 1000
_LONGEST_MESSAGE = 1024
_FLUSH_SECONDS = 2.0


class EventRecorder:
    """Queues Events; `run` sends them, and the last ones when it is cancelled."""

    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._queue: asyncio.Queue[dict[str, Any]] = asyncio.Queue(_BACKLOG)

    def record(
        self, node: str, reason: str, message: str, kind: Literal["Normal", "Warning"] = "Normal"
    ) -> None:
        """Queue an Event about a Node."""
        # As the kubelet does: `kubectl describe node` looks for the name in place of the uid.
        self.record_about(NODES, ObjectMeta(node, uid=node), reason, message, kind)

    def record_about(
        self,
        resource: Resource[Any],
        about: ObjectMeta,
        reason: str,
        message: str,
        kind: Literal["Normal", "Warning"],
        related_node: str = "",
    ) -> None:
        """Queue an Event about an object, or drop it if the queue is full."""
        now = format_time(time.time())
        event: dict[str, Any] = {
            "metadata": {"name": f"{about.name[:200].rstrip('.-')}.{time.time_ns():x}"},
            "involvedObject": {
                "apiVersion": resource.api_version,
                "kind": resource.kind,
                "name": about.name,
                "uid": about.uid,
            },
            "reason": reason,
            "message": message[:_LONGEST_MESSAGE],
            "type": kind,
            "source": {"component": self._client.manager},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        if related_node:
            event["related"] = {"apiVersion": "v1", "kind": "Node", "name": related_node}
        if about.namespace:
            event["metadata"]["namespace"] = event["involvedObject"]["namespace"] = about.namespace
        with suppress(asyncio.QueueFull):
            self._queue.put_nowait(event)

    async def run(self) -> None:
        """Send Events until cancelled, and then try briefly to send those that are left."""
        unsent = []
        try:
            while True:
                unsent = [await self._queue.get()]
                await self._send(unsent[0])
                unsent = []
        finally:
            unsent += [self._queue.get_nowait() for _ in range(self._queue.qsize())]
            with suppress(TimeoutError):
                async with asyncio.timeout(_FLUSH_SECONDS):
                    for event in unsent:
                        await self._send(event)

    async def _send(self, event: dict[str, Any]) -> None:
        try:
            await self._client.create(EVENTS, event, event["metadata"].get("namespace", _NAMESPACE))
        except KubeError as exc:
            log.warning("Event %s not recorded: %s", event["reason"], exc)
