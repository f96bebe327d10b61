"""Polls the BMCs for their servers' power. It shares sleep's client, and tells sleep nothing."""

import asyncio
import math
from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from statistics import fmean

from yarl import URL

from joulie.api.units import Seconds, Watts
from joulie.control.nodes import NodeInfo
from joulie.controller.dependencies import Dependencies
from joulie.controller.metrics import InputLog
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import RedfishClient
from joulie.devices.redfish_http import Bmc
from joulie.devices.redfish_power import find_power, read_power
from joulie.kube.throttle import RateLimit, TokenBucket
from joulie.telemetry.prometheus import QueryResult, Result

BMC_INPUT = "host_power_bmc"
# Each poll is a TLS handshake, and takes one of the connections that sleep needs too.
_AT_ONCE = 16
_RATE = RateLimit(qps=20, burst=20)
_STALE: Seconds = 300.0
_AFTER_A_REFUSAL: Seconds = 300.0
_AFTER_401: Seconds = 3600.0  # each brings a lockout nearer, and keeps sleep waiting for a minute


@dataclass
class _PolledBmc:
    """What is known of one node's BMC, for as long as its Secret and its machine stay the same."""

    bmc: Bmc
    system_uuid: str
    resource: URL | None = None
    retry_at: float = -math.inf
    fault: str = ""
    is_down: bool = False  # when the samples were taken
    samples: deque[tuple[float, Watts]] = field(default_factory=deque)


class BmcPowerMeter:
    """Keeps recent readings of the managed nodes that have a BMC Secret and no better meter."""

    def __init__(self, deps: Dependencies, redfish: RedfishClient) -> None:
        self.metered_otherwise: Collection[str] = ()
        self._state, self._bmcs, self._clock = deps.cache.state, deps.cache.bmcs, deps.clock
        self._interval = deps.settings.host_power.bmc_interval
        self._window = deps.settings.reading_window
        self._redfish, self._inputs = redfish, InputLog(deps.metrics)
        self._turns = TokenBucket(_RATE)
        self._polled: dict[str, _PolledBmc] = {}

    def latest(self) -> dict[str, Watts]:
        """Each node's mean over the window of node power, unless it has been switched since."""
        oldest = self._clock.monotonic() - _STALE
        return {
            name: fmean([watts for _, watts in own.samples])
            for name, own in self._polled.items()
            if own.samples and own.samples[-1][0] >= oldest
            if own.is_down == self._state.node(name).down
        }

    async def run(self) -> None:
        """Poll until cancelled."""
        await self._bmcs.informer.synced.wait()
        while True:
            began = self._clock.monotonic()
            await self.poll()
            await asyncio.sleep(began + self._interval - self._clock.monotonic())

    async def poll(self) -> None:
        """Ask each BMC once, and count the outcome as that of one input."""
        known, self._polled, unusable = self._polled, {}, {}
        for info in self._state.table.nodes:
            name, system_uuid = info.name, info.node.status.node_info.system_uuid
            if name in self.metered_otherwise:
                continue
            if isinstance(bmc := self._bmcs.of(name), DeviceError):
                unusable[name] = str(bmc)
            elif (own := known.get(name)) and (own.bmc, own.system_uuid) == (bmc, system_uuid):
                self._polled[name] = own
            else:
                self._polled[name] = _PolledBmc(bmc, system_uuid)
        waiting = iter(self._polled.items())
        await asyncio.gather(*(self._work(waiting) for _ in range(_AT_ONCE)))
        faults = {name: own.fault for name, own in self._polled.items() if own.fault}
        if faults := faults or unusable:
            result: Result = "partial" if self.latest() else "error"
            self._inputs.note(BMC_INPUT, QueryResult(result, remark=": ".join(min(faults.items()))))
        elif self._polled:
            self._inputs.note(BMC_INPUT, QueryResult("success"))

    async def _work(self, waiting: Iterator[tuple[str, _PolledBmc]]) -> None:
        for name, own in waiting:
            if self._clock.monotonic() < own.retry_at:
                continue
            await self._turns.wait()
            # While a node is being switched, sleep has its BMC to itself.
            if (info := self._state.node(name)).down and info.sleep.phase != "asleep":
                own.samples.clear()
            else:
                await self._read(info, own)

    async def _read(self, info: NodeInfo, own: _PolledBmc) -> None:
        watts: Watts | None
        try:
            if own.resource:
                watts = await read_power(self._redfish, own.bmc, own.resource)
            else:
                own.resource, watts = await find_power(self._redfish, own.bmc, own.system_uuid)
            own.fault = ""
        except DeviceError as exc:
            watts, own.fault = None, str(exc)
            if isinstance(exc, Blocked):
                pause = _AFTER_401 if exc.code == 401 else _AFTER_A_REFUSAL
                own.resource, own.retry_at = None, self._clock.monotonic() + pause
        now, samples = self._clock.monotonic(), own.samples
        if watts is None or own.is_down != info.down:
            samples.clear()
        while samples and samples[0][0] <= now - self._window:
            samples.popleft()
        if watts:
            own.is_down = info.down
            samples.append((now, watts))
