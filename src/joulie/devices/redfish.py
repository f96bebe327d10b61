"""Reads a server's identity and power state from its BMC, and switches it, over Redfish.

It can only shut down gracefully: nothing here cuts the power. Any doubt stops a shutdown, but only
another machine's UUID stops a power-on, so that no odd answer can leave a node off.
"""

import json
import uuid
from dataclasses import dataclass, replace
from typing import Literal, TypeAlias, get_args

import aiohttp
from yarl import URL

from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish_http import (
    ADDRESS_REMEDY,
    Bmc,
    BmcRequests,
    cited,
    listed,
    member,
    resolve,
)
from joulie.service.clock import Clock

Reset: TypeAlias = Literal["GracefulShutdown", "On"]

_SYSTEMS = "/redfish/v1/Systems"
_STANDARD_TARGET = "Actions/ComputerSystem.Reset"
_LONGEST_VALUE = 40
# Firmware that was never given a UUID reports one of these, so they identify no machine.
_PLACEHOLDERS = {
    uuid.UUID(int=number) for number in (0, 2**128 - 1, 0x03000200_0400_0500_0006_000700080009)
}


@dataclass(frozen=True)
class ComputerSystem:
    """What a BMC says of one server. A text that it does not give is empty."""

    bmc: Bmc
    url: URL  # after redirects
    uuid: str
    power_state: str
    reset_action: object  # as decoded from JSON, like the links to its chassis
    chassis: object = None

    @property
    def off(self) -> bool | None:
        """Whether the server is off or on, or `None` if the BMC says neither."""
        return {"off": True, "on": False}.get(self.power_state.lower())

    @property
    def reset_target(self) -> URL:
        """Where to post a reset: where the BMC says if that is usable, or else the usual path."""
        stated = resolve(self.url, member(self.reset_action, "target"))
        # A BMC that wants a final slash has shown so by redirecting the read.
        return stated or self.url / (_STANDARD_TARGET + "/" * self.url.path.endswith("/"))


class WrongSystem(Blocked):
    """The BMC is another machine's, or that cannot be ruled out."""


class NoSystem(Blocked):
    """The BMC has no ComputerSystem at the address."""


class RedfishClient:
    """A client for the Redfish calls that sleep needs. Each raises `DeviceError`."""

    def __init__(self, session: aiohttp.ClientSession, clock: Clock | None = None) -> None:
        self._requests = BmcRequests(session, clock or Clock())

    async def system(self, bmc: Bmc, system_uuid: str) -> ComputerSystem:
        """Read a running node's system, and check all that a shutdown and a power-on will need."""
        system = await self.read(bmc)
        check_identity(system, system_uuid)
        check_power_state(system)
        await self.check_resets(system)
        return system

    async def sleeping_system(self, bmc: Bmc, system_uuid: str) -> ComputerSystem:
        """Read the system of a node that Joulie has shut down.

        A system that gives no UUID just now may be powered on, but cannot prove the node's start.
        """
        system = await self.read(bmc)
        if not _identities(system.uuid):
            return system if system.off else replace(system, power_state="")
        check_identity(system, system_uuid)
        return system

    async def reset(self, system: ComputerSystem, kind: Reset) -> None:
        """Ask the system to shut down or to power on.

        After `Blocked` nothing has happened. After another `DeviceError` that is unknown.
        """
        await self._requests.post(system.bmc, system.reset_target, {"ResetType": kind})

    async def read(self, bmc: Bmc) -> ComputerSystem:
        """Read the system at the BMC's address, whichever machine it is."""
        try:
            url, document = await self.document(bmc, bmc.address)
        except Blocked as exc:
            if exc.code == 404:
                raise NoSystem(exc.cause, ADDRESS_REMEDY) from exc
            raise
        action = member(document, "Actions", "#ComputerSystem.Reset")
        kind = _text(member(document, "@odata.type"))
        if not (action or kind.startswith("#ComputerSystem.")):
            raise NoSystem("the answer is no ComputerSystem", ADDRESS_REMEDY)
        identity, power = (_text(member(document, key)) for key in ("UUID", "PowerState"))
        chassis = member(document, "Links", "Chassis")
        return ComputerSystem(bmc, url, identity, power, action, chassis)

    async def check_resets(self, system: ComputerSystem) -> list[str] | None:
        """Check that both resets are offered. Returns the types, or `None` if none are listed."""
        action, needed = system.reset_action, get_args(Reset)
        if not (target := member(action, "target")):
            raise Blocked("the system does not offer the action ComputerSystem.Reset")
        if resolve(system.url, target) is None:
            raise Blocked("the system's reset action is on another host, which gets no password")
        values = member(action, "ResetType@Redfish.AllowableValues")
        if not values and (link := member(action, "@Redfish.ActionInfo")):
            values = await self._resets_behind(system, link)
        if values is None:
            return None
        offered = [_text(value) for value in listed(values)]
        if missing := [kind for kind in needed if kind not in offered]:
            raise Blocked(
                f"the system does not offer the reset {' or '.join(missing)}, only "
                f"{cited(', '.join(offered)) or 'none'}",
                "Joulie never cuts the power, so update the firmware or leave this node awake",
            )
        return offered

    async def system_addresses(self, bmc: Bmc) -> list[URL]:
        """The addresses of all systems that the BMC has."""
        url, document = await self.document(bmc, bmc.address.with_path(_SYSTEMS))
        links = (member(each, "@odata.id") for each in listed(member(document, "Members")))
        return [address for link in links if (address := resolve(url, link))]

    async def document(self, bmc: Bmc, url: URL) -> tuple[URL, object]:
        """Read a resource. Returns its URL after redirects, and its decoded JSON."""
        url, body = await self._requests.get(bmc, url)
        try:
            # An odd asset tag or sensor reading must not hide the power state.
            return url, json.loads(body.decode("utf-8-sig", errors="replace"), strict=False)
        except (ValueError, RecursionError) as exc:
            raise NoSystem("the answer is not JSON", ADDRESS_REMEDY) from exc

    async def _resets_behind(self, system: ComputerSystem, link: object) -> object:
        if (url := resolve(system.url, link)) is None:
            raise Blocked("the system's reset types are on another host, which gets no password")
        try:
            _, info = await self.document(system.bmc, url)
        except DeviceError as exc:
            cause = f"the system's reset types cannot be read: {exc.cause}"
            raise type(exc)(cause, exc.remedy, exc.code) from exc
        parameters = listed(member(info, "Parameters"))
        reset_type = next((p for p in parameters if member(p, "Name") == "ResetType"), None)
        return member(reset_type, "AllowableValues")


def check_identity(system: ComputerSystem, system_uuid: str) -> None:
    """Raise `WrongSystem` unless the system has this UUID, in either byte order."""
    if not _identities(system.uuid):
        raise WrongSystem(
            f"the system's UUID is {system.uuid or 'missing'}, which identifies no machine",
            "it and the Node's systemUUID must be equal and unique, so set one in the firmware",
        )
    if not _identities(system.uuid) & _identities(system_uuid):
        raise WrongSystem(
            f"the system's UUID is {system.uuid} and the Node's systemUUID is "
            f"{_text(system_uuid) or 'none'}",
            "they must be equal and unique, so check the BMC's address",
        )


def check_power_state(system: ComputerSystem) -> None:
    """Raise `Blocked` unless the BMC says whether the server is on or off."""
    if system.off is None:
        raise Blocked(
            f"the system's PowerState is {system.power_state or 'missing'}, neither On nor Off",
            "if that lasts, restart the BMC or update its firmware",
        )


def _identities(text: str) -> set[uuid.UUID]:
    """A UUID in both orders of its first three fields' bytes, or nothing if it names no machine."""
    try:
        stated = uuid.UUID(text.strip())
    except ValueError:
        return set()
    both = {stated, uuid.UUID(bytes_le=stated.bytes)}
    return set() if both & _PLACEHOLDERS else both


def _text(value: object) -> str:
    return cited(value, _LONGEST_VALUE) if isinstance(value, str) else ""
