"""Reads a server's identity and power state from its BMC, and switches it, over Redfish.

It can only shut down gracefully: nothing here cuts the power.
"""

import base64
import ssl
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, Self, TypeAlias, get_args

import aiohttp
import msgspec
from yarl import URL

from joulie.api.text import printable
from joulie.api.units import Seconds
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish_tls import parse_fingerprints, tls_context, tls_fault
from joulie.telemetry.fetch import FetchError, fetch

Reset: TypeAlias = Literal["GracefulShutdown", "On"]

_TIMEOUT: Seconds = 20.0
_ADDRESS_REMEDY = "give the system's URL, like https://HOST/redfish/v1/Systems/1"
# Firmware that was never given a UUID reports one of these, so they identify no machine.
_PLACEHOLDERS = {0, 2**128 - 1, 0x03000200_0400_0500_0006_000700080009}


@dataclass(frozen=True)
class Bmc:
    """The address of one server's BMC, the account to use there, and the authority to trust."""

    address: URL  # of the ComputerSystem
    authorization: str = field(repr=False)
    ca: str = field(default="", repr=False)
    pins: frozenset[str] = frozenset()

    @classmethod
    def of(cls, keys: Mapping[str, str]) -> Self:
        """Read the keys of a Secret. Raises `ValueError`, which cites none of their values."""
        if missing := [key for key in ("address", "username", "password") if not keys.get(key)]:
            raise ValueError(f"it lacks {' and '.join(missing)}")
        try:
            address = URL(keys["address"].strip())
        except ValueError:
            address = URL()
        if address.scheme != "https" or not address.host or address.user or address.password:
            raise ValueError(f"address is not an https URL without a password; {_ADDRESS_REMEDY}")
        # A file or an `echo` leaves a line end in a Secret.
        account = ":".join(keys[key].rstrip("\r\n") for key in ("username", "password"))
        ca = keys.get("ca.crt", "").strip()
        try:
            pins = parse_fingerprints(keys.get("fingerprint", ""))
        except ValueError as exc:
            raise ValueError(f"fingerprint: {exc}") from exc
        try:
            tls_context(ca, pins)
        except (ssl.SSLError, TypeError) as exc:
            raise ValueError("ca.crt holds no certificate in PEM") from exc
        return cls(address, f"Basic {base64.b64encode(account.encode()).decode()}", ca, pins)


class _ResetAction(msgspec.Struct):
    """The `#ComputerSystem.Reset` action: where to post, and which resets it offers."""

    target: str = ""
    kinds: list[str] | None = msgspec.field(default=None, name="ResetType@Redfish.AllowableValues")


class _Actions(msgspec.Struct):
    """The `Actions` of a ComputerSystem."""

    reset: _ResetAction = msgspec.field(default_factory=_ResetAction, name="#ComputerSystem.Reset")


class _SystemResponse(msgspec.Struct, rename="pascal"):
    """The fields of a ComputerSystem that Joulie reads."""

    power_state: str
    uuid: str | None = msgspec.field(default=None, name="UUID")
    actions: _Actions = msgspec.field(default_factory=_Actions)


@dataclass(frozen=True)
class ComputerSystem:
    """A ComputerSystem that has just proved to be the machine that was asked for."""

    bmc: Bmc
    off: bool
    reset_target: URL


class WrongSystem(Blocked):
    """The BMC is another machine's, or that cannot be ruled out."""


class RedfishClient:
    """A client for the two Redfish calls that sleep needs."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    async def system(self, bmc: Bmc, system_uuid: str) -> ComputerSystem:
        """Read the system, and check that it has the given UUID. Raises `DeviceError`."""
        body = await self._call(bmc, "GET", bmc.address)
        try:
            document = msgspec.json.decode(body, type=_SystemResponse)
            action = document.actions.reset
            target = bmc.address.join(URL(action.target))
        except (ValueError, RecursionError) as exc:
            raise Blocked(f"the answer is no ComputerSystem ({exc})", _ADDRESS_REMEDY) from exc
        if (identity := _identity(system_uuid)) is None or identity != _identity(document.uuid):
            theirs, ours = (
                printable((text or "none")[:40]) for text in (document.uuid, system_uuid)
            )
            raise WrongSystem(
                f"the system's UUID is {theirs} and the Node's systemUUID is {ours}",
                "they must be equal and unique, so check the address in the Secret",
            )
        offered = action.kinds is None or set(get_args(Reset)) <= set(action.kinds)
        if not action.target or not offered:
            raise Blocked("the system does not offer the resets GracefulShutdown and On")
        if not target.absolute or target.origin() != bmc.address.origin():
            raise Blocked("the system's reset action is on another host, which gets no password")
        return ComputerSystem(bmc, document.power_state == "Off", target)

    async def reset(self, system: ComputerSystem, kind: Reset) -> None:
        """Ask the system to shut down or to power on.

        After `Blocked` nothing has happened. After another `DeviceError` that is unknown.
        """
        await self._call(system.bmc, "POST", system.reset_target, json={"ResetType": kind})

    async def _call(self, bmc: Bmc, method: str, url: URL, **request: Any) -> bytes:
        request["headers"] = {"Authorization": bmc.authorization, "Accept": "application/json"}
        try:
            return await fetch(
                self._session,
                method,
                str(url),
                _TIMEOUT,
                ssl=tls_context(bmc.ca, bmc.pins),
                **request,
            )
        except FetchError as exc:
            if exc.status in (401, 403):
                remedy = "check the username, the password and the account's rights"
                raise Blocked(f"the BMC answered HTTP {exc.status}", remedy, exc.status) from exc
            refused = exc.status is not None and exc.status < 500
            if isinstance(exc.__cause__, aiohttp.ClientConnectorCertificateError):
                raise tls_fault(exc.__cause__.certificate_error) from exc
            if isinstance(exc.__cause__, aiohttp.ClientSSLError):
                raise tls_fault(exc.__cause__.os_error) from exc
            raise (Blocked if refused else DeviceError)(printable(str(exc))) from exc


def _identity(text: str | None) -> int | None:
    try:
        number = uuid.UUID((text or "").strip()).int
    except ValueError:
        return None
    return None if number in _PLACEHOLDERS else number
