"""Learns from the kubelet which pods hold each GPU, and so which GPUs get a limit of their own."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

from joulie.agent.host import HostDevices
from joulie.api.text import quoted
from joulie.api.twin import GpuIntent, GpuPodLimit
from joulie.api.units import Seconds
from joulie.devices import sysfs
from joulie.devices.faults import DeviceError
from joulie.devices.gpu_names import GpuNames, GpuPlace
from joulie.devices.nvidia import MigParents
from joulie.kube.pod_resources import PodDevice, list_pod_devices
from joulie.nodecontrol.gpu_holders import limits_by_card
from joulie.telemetry.grpc import GrpcError

log = logging.getLogger(__name__)

_CALL_TIMEOUT: Seconds = 2.0
_CHECK_EVERY: Seconds = 300.0  # while the twin lists no pod
_RETRY_AFTER: Seconds = 15.0  # so that a kubelet that hangs does not hold up every pass
_UNKNOWN_AFTER: Seconds = 60.0  # a restart of the kubelet is not worth another plan


class GpuHolders:
    """Which pods hold this node's GPUs. No pod's name leaves it, for a log or a status."""

    def __init__(
        self, host: HostDevices, socket: Path, clock: Callable[[], Seconds] = time.monotonic
    ) -> None:
        self.known = False  # as NodeHardware reports it
        self.fault: DeviceError | None = None  # why the last answer was missing or incomplete
        self.clock = clock
        self._host, self._socket = host, socket
        self._migs = MigParents(host.nvidia_smi)
        self._lock = asyncio.Lock()
        self._check_at = self._retry_at = -math.inf
        self._failing_since = math.inf
        self._was_expected = False

    @property
    def warnings(self) -> list[str]:
        """A warning for NodeHardware. An agent that was never given the socket has none."""
        return [str(self.fault)] if self.fault and self._was_expected else []

    async def check(self) -> None:
        """Bring `known` up to date, if the kubelet has not been asked for a while."""
        if self.clock() >= self._check_at:
            await self.by_card()

    async def limits(self, intent: GpuIntent) -> dict[str, GpuPodLimit]:
        """The limit of each GPU that only the twin's listed pods hold just now, by bus id."""
        return limits_by_card(intent, await self.by_card()) if intent.standard_pods else {}

    async def by_card(self) -> dict[str, set[str]]:
        """The pods on each GPU that has any. Without an answer there are none."""
        async with self._lock:
            now = self.clock()
            if now < self._retry_at or not self._host.gpus:
                return {}
            try:
                places = await self._places()
            except DeviceError as exc:
                self._retry_at = now + _RETRY_AFTER
                self._note(exc, now)
                return {}
            unplaced = [device.source for device, place in places.items() if not place.cards]
            self._note(_not_understood(min(unplaced)) if unplaced else None, now)
        holders: dict[str, set[str]] = {card: set() for p in places.values() for card in p.cards}
        for device, place in places.items():
            # A pod that is only perhaps on a card may lift its limit, but never gives it one.
            for card in (place.cards | place.perhaps) & holders.keys():
                holders[card].add(device.pod)
        return holders

    async def _places(self) -> dict[PodDevice, GpuPlace]:
        self._was_expected |= sysfs.present(self._socket)
        try:
            devices = await list_pod_devices(self._socket, _CALL_TIMEOUT)
        except GrpcError as exc:
            raise DeviceError(
                f"the kubelet does not tell which pods hold the GPUs: {self._socket}: {exc}",
                "check the kubelet, and that the agent mounts its pod-resources directory",
            ) from exc
        names = GpuNames(self._host.gpus, self._host.roots, self._migs)
        return await self._host.gpu_worker.call(partial(_place, names, devices)) if devices else {}

    def _note(self, fault: DeviceError | None, now: Seconds) -> None:
        if fault and not self.fault:
            log.log(logging.WARNING if self._was_expected else logging.INFO, "%s", fault)
        self.fault = fault
        self._failing_since = min(self._failing_since, now) if fault else math.inf
        self.known = not fault or (self.known and now - self._failing_since < _UNKNOWN_AFTER)
        self._check_at = now + (_RETRY_AFTER if fault else _CHECK_EVERY)


def _place(names: GpuNames, devices: Collection[PodDevice]) -> dict[PodDevice, GpuPlace]:
    places = {each: names.place(each.source, each.name, each.cdi_names) for each in devices}
    return {device: place for device, place in places.items() if place}


def _not_understood(source: str) -> DeviceError:
    return DeviceError(
        f"the agent cannot tell on which GPU a device of {quoted(source or 'a claim')} is",
        "while a pod holds one, the node's GPUs share one limit",
    )
