"""The requests that move one node between awake and off. Each is recorded before it is made."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from joulie.api import labels
from joulie.api.core import taints_patch
from joulie.api.hosts import SLEEP_TAINT, Host, has_sleep_taint, owes_power, sleep_annotation
from joulie.api.twin import NodeTwin, SleepStatus
from joulie.api.units import Seconds
from joulie.control.sleep_record import needs_power_on
from joulie.controller.sleep.bmcs import Bmcs
from joulie.devices.faults import DeviceError
from joulie.devices.redfish import ComputerSystem, RedfishClient
from joulie.devices.redfish_http import Bmc
from joulie.kube.client import KubeClient
from joulie.kube.errors import NotFound
from joulie.kube.patches import merge_patch
from joulie.kube.release import MARKER_NAME, MARKER_NAMESPACE
from joulie.kube.resources import CONFIG_MAPS, HOSTS, NODE_TWINS
from joulie.service.clock import Clock

# A BMC may go on saying Off for a while after it has accepted a power-on.
_POWER_ON_AGAIN: Seconds = 30.0
# One that says neither On nor Off is most likely on its way, and would refuse another.
_POWER_ON_AGAIN_UNKNOWN: Seconds = 300.0
# A machine that counts as started is never powered on again, so one false On must not be enough.
_UNASKED_ON_LASTS: Seconds = 30.0
# Each takes a seat at the API server, and a connection whose buffers stay for a while.
_REQUESTS_AT_ONCE = 16


def shows(node: Host, sleep: SleepStatus) -> bool:
    """Whether the Node has just the taint and the record that go with this state."""
    record = sleep_annotation(sleep)
    annotated = node.metadata.annotations.get(labels.SLEEP_RECORD) == record
    return annotated and has_sleep_taint(node) == (record is not None)


class PowerSwitch:
    """Stores a node's sleep record, and calls its BMC. Raises `KubeError` and `DeviceError`."""

    def __init__(
        self,
        client: KubeClient,
        redfish: RedfishClient,
        bmcs: Bmcs,
        clock: Clock,
        wrote: Callable[[Host | NodeTwin], None] = lambda _: None,
    ) -> None:
        self._client = client
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)
        self._redfish = redfish
        self._bmcs = bmcs
        self._clock = clock
        self._wrote = wrote
        self._powered_on_at: dict[str, float] = {}
        self._unasked_on_since: dict[str, float] = {}

    async def system(self, node: Host) -> ComputerSystem:
        """Read a running node's system from its BMC, and check that it can sleep and wake."""
        return await self._redfish.system(self._bmc(node), node.status.node_info.system_uuid)

    async def sleeping_system(self, node: Host) -> ComputerSystem:
        """Read the system of a node that has been shut down, unless it is another machine."""
        system_uuid = node.status.node_info.system_uuid
        return await self._redfish.sleeping_system(self._bmc(node), system_uuid)

    def believed_off(self, name: str, sleep: SleepStatus, system: ComputerSystem) -> bool | None:
        """What this answer proves. An `On` that we have not asked for counts once it has lasted."""
        if sleep.power != "off" or system.off is not False or name in self._powered_on_at:
            self._unasked_on_since.pop(name, None)
            return system.off
        now = self._clock.monotonic()
        lasted = now - self._unasked_on_since.setdefault(name, now)
        return False if lasted >= _UNASKED_ON_LASTS else None

    def says_on_unasked(self, name: str) -> bool:
        """Whether the BMC's last answer was an `On` that we have not asked for."""
        return name in self._unasked_on_since

    async def store(self, node: Host, twin: NodeTwin | None, sleep: SleepStatus) -> None:
        """Store the record and its taint. The twin's copy goes first, so as not to outlast it."""
        if not owes_power(sleep):
            self._powered_on_at.pop(node.metadata.name, None)
            self._unasked_on_since.pop(node.metadata.name, None)
        if twin and twin.status.sleep != sleep:
            # Every field, since the twin may have changed since it was read.
            fields = dict.fromkeys(SleepStatus.__struct_encode_fields__) | merge_patch({}, sleep)
            name, patch = twin.metadata.name, {"status": {"sleep": fields}}
            with suppress(NotFound):
                async with self._turns:
                    stored = await self._client.patch(NODE_TWINS, name, patch, subresource="status")
                self._wrote(stored)
        if shows(node, sleep):
            return
        record = sleep_annotation(sleep)
        taints = [taint for taint in node.spec.taints if taint.key != SLEEP_TAINT.key]
        if record:
            taints.append(SLEEP_TAINT)
        marks = taints_patch(node, taints, {labels.SLEEP_RECORD: record})
        async with self._turns:
            self._wrote(await self._client.patch(HOSTS, node.metadata.name, marks))

    async def is_released(self) -> bool:
        """Whether the API server itself has the release marker."""
        async with self._turns:
            return await self._client.find(CONFIG_MAPS, MARKER_NAME, MARKER_NAMESPACE) is not None

    async def shut_down(self, system: ComputerSystem) -> None:
        """Ask for a graceful shutdown."""
        await self._redfish.reset(system, "GracefulShutdown")

    async def power_on(self, node: Host, sleep: SleepStatus, system: ComputerSystem) -> None:
        """Power the machine on, if the stored record calls for that and it is not on."""
        name, now = node.metadata.name, self._clock.monotonic()
        last = self._powered_on_at.get(name)
        pause = _POWER_ON_AGAIN if system.off else _POWER_ON_AGAIN_UNKNOWN
        if needs_power_on(sleep, node, system.off) and (last is None or now - last >= pause):
            await self._redfish.reset(system, "On")
            self._powered_on_at[name] = now

    def _bmc(self, node: Host) -> Bmc:
        bmc = self._bmcs.of(node.metadata.name)
        if isinstance(bmc, DeviceError):
            raise bmc
        return bmc
