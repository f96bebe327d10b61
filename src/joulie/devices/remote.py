"""The HTTP telemetry and control contracts, for nodes whose hardware is behind an endpoint."""

import asyncio
import time
from typing import Any

import aiohttp
import msgspec

from joulie.api.core import Model
from joulie.api.times import format_time
from joulie.api.units import Seconds, Watts
from joulie.devices.faults import Blocked, DeviceError
from joulie.telemetry.fetch import FetchError, fetch, url_for
from joulie.telemetry.power_documents import PowerDocuments

_REQUESTS_AT_ONCE = 32
_CITED_CHARACTERS = 200
_ROUNDING_WATTS = 1.0


class Declined(DeviceError):
    """The endpoint understood the request and would not carry it out."""


class _ControlState(Model, frozen=True):
    """The state that a control endpoint reports after a request."""

    cap_watts: float | None = None
    throttle_pct: float | None = None
    target_throttle_pct: float | None = None
    gpu_cap_watts_per_gpu_target: float | None = None


class _ControlResponse(Model, frozen=True):
    """A control endpoint's answer, of which every field is optional."""

    ok: bool | None = None
    result: str = ""
    message: str | None = None
    state: _ControlState | None = None


class HttpTransport:
    """Sends the requests of all nodes of a pool, a limited number at a time.

    Time spent queueing does not count against the timeout.
    """

    def __init__(self, session: aiohttp.ClientSession, timeout: Seconds) -> None:
        self._session = session
        self._timeout = timeout
        self._slots = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    async def exchange(self, role: str, method: str, url: str, **request: Any) -> bytes:
        """Send a request and return the answer's body. `role` names the endpoint in errors."""
        async with self._slots:
            try:
                return await fetch(self._session, method, url, self._timeout, **request)
            except FetchError as exc:
                raise DeviceError(f"{role} endpoint: {exc}", "check its URL and its log") from exc


class RemotePower:
    """Reads one node's CPU power from a telemetry endpoint."""

    def __init__(self, transport: HttpTransport, endpoint: str, node: str) -> None:
        self._transport = transport
        self._url = url_for(endpoint, node)
        self._documents = PowerDocuments(node, ("cpu",))

    async def watts(self) -> Watts | None:
        """Fetch the power of all CPU packages together, or `None` if it is unknown."""
        body = await self._transport.exchange("telemetry", "GET", self._url)
        try:
            return self._documents.watts(body)
        except ValueError as exc:
            raise DeviceError(f"telemetry endpoint: {exc}", "serve OTLP JSON") from exc


class RemoteControl:
    """Sends one node's caps to a control endpoint, and checks the state in each answer."""

    def __init__(self, transport: HttpTransport, endpoint: str, node: str) -> None:
        self._transport = transport
        self._url = url_for(endpoint, node)
        self._node = node

    async def limit_cpus(self, watts: Watts) -> Watts:
        """Set a limit for all sockets together, and return the one in force."""
        state = await self._post("rapl.set_power_cap_watts", capWatts=watts, throttlePct=-1)
        return _in_force(watts, state.cap_watts)

    async def limit_gpus(self, watts: Watts) -> Watts:
        """Set the limit of each GPU, and return the one in force."""
        state = await self._post("gpu.set_power_cap_watts", capWattsPerGpu=watts)
        return _in_force(watts, state.gpu_cap_watts_per_gpu_target)

    async def throttle(self, pct: int, target: Watts = 0) -> None:
        """Throttle `pct` percent of the CPUs, and tell the endpoint the watts aimed at."""
        state = await self._post("dvfs.set_throttle_pct", throttlePct=pct, capWatts=target)
        found = (
            state.throttle_pct if state.target_throttle_pct is None else state.target_throttle_pct
        )
        if found is not None and round(found) != pct:
            raise DeviceError(f"a throttle of {pct} % reads back as {found:g} %")

    async def _post(self, action: str, **values: float) -> _ControlState:
        request = {"node": self._node, "action": action, "ts": format_time(time.time()), **values}
        body = await self._transport.exchange("control", "POST", self._url, json=request)
        try:
            answer = msgspec.json.decode(body.strip() or b"{}", type=_ControlResponse)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as exc:
            raise DeviceError(f"control endpoint: not a control answer: {exc}") from exc
        if answer.ok is False or answer.result not in ("", "applied"):
            kind = Blocked if answer.result == "blocked" else Declined
            reason = (answer.message or "no reason given")[:_CITED_CHARACTERS]
            raise kind(f"the control endpoint refused {action}: {reason}")
        return answer.state or _ControlState()


def _in_force(asked: Watts, found: Watts | None) -> Watts:
    """An endpoint may clamp a limit to its own maximum, but not leave it higher or off."""
    if found is None:
        return asked
    if not 0 < found <= asked + _ROUNDING_WATTS:
        raise DeviceError(f"a limit of {asked:g} W reads back as {found:g} W")
    return found
