"""The kubelet's pod-resources API, which tells the devices of each pod on its node."""

from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from joulie.api.units import Seconds
from joulie.telemetry import grpc
from joulie.telemetry.protobuf import Message

_LIST = "/v1.PodResourcesLister/List"
_MOST_BYTES = 2**20  # some kilobytes for each of 250 pods


class PodDevice(NamedTuple):
    """One device that a pod holds, through a device plugin or a ResourceClaim."""

    pod: str  # namespace/name
    source: str  # the extended resource, or the DRA driver; old kubelets do not name a driver
    name: str  # the plugin's id for the device, or its name in the driver's pool
    cdi_names: tuple[str, ...] = ()


async def list_pod_devices(socket: Path, timeout: Seconds) -> set[PodDevice]:
    """Ask the kubelet for the devices of all its pods. Raises `GrpcError`."""
    answer = await grpc.call(socket, _LIST, b"", timeout=timeout, most_bytes=_MOST_BYTES)
    try:
        return {device for pod in Message(answer).messages(1) for device in _devices_of(pod)}
    except ValueError as exc:
        raise grpc.GrpcError(f"the answer cannot be read: {exc}") from exc


def _devices_of(pod: Message) -> Iterator[PodDevice]:
    """The field numbers are those of `podresources/v1/api.proto` in `k8s.io/kubelet`."""
    key = f"{pod.string(2)}/{pod.string(1)}"
    for container in pod.messages(3):
        for devices in container.messages(2):
            yield from (PodDevice(key, devices.string(1), name) for name in devices.strings(2))
        for claim in container.messages(5):
            for device in claim.messages(4):
                cdi_names = tuple(each.string(1) for each in device.messages(1))
                yield PodDevice(key, device.string(2), device.string(4), cdi_names)
