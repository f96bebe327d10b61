"""Tries the BMCs ahead of need, so that a wrong Secret shows at once."""

import asyncio
from typing import NamedTuple

from joulie.api.hosts import Host
from joulie.api.units import Seconds
from joulie.control.nodes import NodeInfo, must_stay_awake
from joulie.controller.dependencies import Dependencies
from joulie.controller.sleep.power_switch import PowerSwitch
from joulie.devices.faults import DeviceError
from joulie.devices.redfish_http import Bmc

_LOOK_EVERY: Seconds = 1.0
_PROBE_EVERY: Seconds = 3600.0
# Seldom, because a BMC locks an account after a few wrong passwords.
_PROBE_AGAIN: Seconds = 300.0
_PROBES_AT_ONCE = 16


class _Probe(NamedTuple):
    """What was last tried for a node, and when."""

    bmc: Bmc
    system_uuid: str
    at: float


class BmcProber:
    """Reads the BMC of each awake node that has opted in to sleep."""

    def __init__(self, deps: Dependencies, switch: PowerSwitch) -> None:
        self._state, self._bmcs, self._clock = deps.cache.state, deps.cache.bmcs, deps.clock
        self._switch = switch
        self._probes: dict[str, _Probe] = {}

    async def run(self) -> None:
        """Work until cancelled."""
        while True:
            nodes = self._state.nodes
            self._probes = {name: probe for name, probe in self._probes.items() if name in nodes}
            due = [(info.node, bmc) for info in nodes.values() if (bmc := self._to_probe(info))]
            for first in range(0, len(due), _PROBES_AT_ONCE):
                batch = due[first : first + _PROBES_AT_ONCE]
                await asyncio.gather(*(self._probe(node, bmc) for node, bmc in batch))
            await asyncio.sleep(max(_LOOK_EVERY, len(nodes) / 500))

    def _to_probe(self, info: NodeInfo) -> Bmc | None:
        name, node, state = info.name, info.node, self._state
        if name in state.sleepers or state.released or not (info.managed and info.sleep_checks):
            return None
        bmc, last = self._bmcs.of(name), self._probes.get(name)
        if isinstance(bmc, DeviceError) or must_stay_awake(node, info.sleep_checks):
            return None
        if last is None or (last.bmc, last.system_uuid) != (bmc, node.status.node_info.system_uuid):
            return bmc
        pause = _PROBE_AGAIN if self._bmcs.fault_of(name) else _PROBE_EVERY
        return bmc if self._clock.monotonic() >= last.at + pause else None

    async def _probe(self, node: Host, bmc: Bmc) -> None:
        name = node.metadata.name
        self._probes[name] = _Probe(bmc, node.status.node_info.system_uuid, self._clock.monotonic())
        try:
            await self._switch.system(node)
        except DeviceError as exc:
            self._bmcs.note(name, exc)
        else:
            self._bmcs.note(name, None)
