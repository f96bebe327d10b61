"""Finds which pod holds each device: from the claims, or else as a device plugin would choose."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from joulie.sim.simulator.gpus.assignment import NodeGpus
from joulie.sim.simulator.gpus.consumers import ClaimAllocation, GpuConsumer


@dataclass(frozen=True, slots=True)
class DeviceHolder:
    """The container that holds a device, with its pod's labels."""

    namespace: str
    pod: str
    container: str  # empty where none names the claim
    labels: Mapping[str, str]


Holders: TypeAlias = dict[str, DeviceHolder]  # by device
# One device that a container asks for as an extended resource: pod, uid, container, resource, n.
_RequestedDevice: TypeAlias = tuple[str, str, str, str, int]


class DeviceAttribution:
    """Attributes devices to pods. It remembers its picks, so a pod keeps its own."""

    def __init__(self) -> None:
        self._picked: dict[str, dict[_RequestedDevice, str]] = {}

    def holders(
        self,
        node_gpus: Mapping[str, NodeGpus],
        consumers: Iterable[GpuConsumer],
        allocations: Iterable[ClaimAllocation],
    ) -> dict[str, Holders]:
        """Return the holder of each device that has one, by node."""
        by_name = {(consumer.namespace, consumer.name): consumer for consumer in consumers}
        held: dict[str, Holders] = {node: {} for node in node_gpus}
        for allocation in allocations:
            consumer = by_name.get((allocation.namespace, allocation.pod))
            for result in allocation.results:
                if result.pool in held:
                    container = (
                        consumer.container_for(allocation.claim, result.request) if consumer else ""
                    )
                    holder = DeviceHolder(
                        allocation.namespace,
                        allocation.pod,
                        container,
                        consumer.labels if consumer else {},
                    )
                    held[result.pool][result.device] = holder
        asking = defaultdict(list)
        for consumer in by_name.values():
            found = node_gpus.get(consumer.node)
            if consumer.requests and found and found.layout.spec.advertise.extended_resource:
                asking[consumer.node].append(consumer)
        self._picked = {
            node: _pick(node_gpus[node], on_node, held[node], self._picked.get(node, {}))
            for node, on_node in asking.items()
        }
        return held


def _pick(
    node_gpus: NodeGpus,
    consumers: list[GpuConsumer],
    held: Holders,
    earlier: Mapping[_RequestedDevice, str],
) -> dict[_RequestedDevice, str]:
    """Adds to `held`. A pod for which no device is left goes without."""
    # Cards that take new pods come first; the others are for pods that were there before a fault.
    cards = sorted(node_gpus.cards, key=lambda card: card < node_gpus.unavailable)
    resources = {
        part.device_name(card): part.resource for card in cards for part in node_gpus.layout.parts
    }
    picked: dict[_RequestedDevice, str] = {}
    for requested, holder in sorted(
        _requested_devices(consumers, len(resources)), key=lambda s: s[0] not in earlier
    ):
        resource = requested[3]
        for device in (earlier.get(requested, ""), *resources):
            if resources.get(device) == resource and device not in held:
                held[device], picked[requested] = holder, device
                break
    return picked


def _requested_devices(
    consumers: list[GpuConsumer], most: int
) -> Iterator[tuple[_RequestedDevice, DeviceHolder]]:
    for consumer in sorted(
        consumers, key=lambda consumer: (consumer.created, consumer.namespace, consumer.name)
    ):
        for container, resource, count in consumer.requests:
            holder = DeviceHolder(consumer.namespace, consumer.name, container, consumer.labels)
            for number in range(min(count, most)):
                yield (
                    (
                        f"{consumer.namespace}/{consumer.name}",
                        consumer.uid,
                        container,
                        resource,
                        number,
                    ),
                    holder,
                )
