"""Checks one BMC with the controller's client and rules. It only reads."""

import asyncio
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from yarl import URL

from joulie.api.times import format_time
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish import (
    ComputerSystem,
    NoSystem,
    RedfishClient,
    check_identity,
    check_power_state,
)
from joulie.devices.redfish_http import TIMEOUT, Bmc, cited
from joulie.devices.redfish_tls import fingerprint_of, tls_context, tls_fault, unverified_context
from joulie.doctor.bmc_report import BmcFinding, Certificate, CheckName

HOW_TO_VERIFY = (
    "Anyone on the network path could show a certificate. Compare this fingerprint with the one in "
    "the BMC's own interface, or seen from a machine that is plugged straight into it."
)

_SYSTEMS_CITED = 4
_MOST_NAMES = 16


async def check_tls(finding: BmcFinding, bmc: Bmc) -> None:
    """Look at the BMC's certificate, and see whether it is trusted. No request is sent."""
    finding.address = str(bmc.address)
    with _checking(finding, "connection"):
        connection = await _handshake(bmc.address, unverified_context())
        finding.certificate = _certificate(connection)
        cipher, _, _ = connection.cipher() or ("", "", 0)
        detail = f"{connection.version()}, {cipher}"
        if cipher.startswith(("TLS_", "ECDHE-")):
            finding.add("connection", "ok", detail)
        else:
            finding.add(
                "connection",
                "warning",
                f"{detail}; whoever gets the BMC's key can read the password in recorded traffic",
                "turn on ECDHE ciphers in the BMC, or update its firmware",
            )
        with _checking(finding, "certificate"):
            await _handshake(bmc.address, tls_context(bmc.ca, bmc.pins))
            authority = "the given authority" if bmc.ca else "an authority that this machine trusts"
            finding.add("certificate", "ok", "pinned" if bmc.pins else f"signed by {authority}")


async def check_system(
    finding: BmcFinding, redfish: RedfishClient, bmc: Bmc, system_uuid: str | None
) -> ComputerSystem | None:
    """Log in once, and make each check that comes before a shutdown. Returns what was read."""
    try:
        system = await redfish.read(bmc)
    except DeviceError as exc:
        # A BMC's web interface may answer a bare host with any redirect or refusal.
        bare_host = isinstance(exc, Blocked) and bmc.address.path == "/"
        better = await _addresses(redfish, bmc) if bare_host or isinstance(exc, NoSystem) else ""
        finding.add("login", "failed", exc.cause, better or exc.remedy)
        return None
    finding.add("login", "ok", "the account can read the system")
    with _checking(finding, "identity"):
        check_identity(system, system.uuid if system_uuid is None else system_uuid)
        if system_uuid is None:
            remedy = "give the Node's status.nodeInfo.systemUUID as --uuid"
            finding.add("identity", "warning", f"{system.uuid} was not compared", remedy)
        else:
            finding.add("identity", "ok", f"{system.uuid} is this machine")
    with _checking(finding, "power"):
        check_power_state(system)
        finding.add("power", "ok", system.power_state)
    with _checking(finding, "resets"):
        if await redfish.check_resets(system) is None:
            remedy = "watch the node's first sleep, and that it wakes"
            finding.add("resets", "warning", "the BMC does not list its reset types", remedy)
        else:
            finding.add("resets", "ok", "GracefulShutdown and On are offered")
    return system


@contextmanager
def _checking(finding: BmcFinding, name: CheckName) -> Iterator[None]:
    try:
        yield
    except DeviceError as exc:
        finding.fail(name, exc)


async def _addresses(redfish: RedfishClient, bmc: Bmc) -> str:
    """The remedy for an address that is no system's, if the BMC lists any."""
    with suppress(DeviceError):
        if found := await redfish.system_addresses(bmc):
            more = f", or {len(found) - _SYSTEMS_CITED} more" * (len(found) > _SYSTEMS_CITED)
            return f"use {' or '.join(cited(str(url)) for url in found[:_SYSTEMS_CITED])}{more}"
    return ""


async def _handshake(address: URL, context: ssl.SSLContext) -> ssl.SSLObject:
    remedy = "check the address, and that this machine can reach the BMC's network"
    try:
        async with asyncio.timeout(TIMEOUT):
            transport, _ = await asyncio.get_running_loop().create_connection(
                asyncio.Protocol, address.raw_host or "", address.port or 0, ssl=context
            )
    except TimeoutError as exc:
        raise DeviceError(f"no answer within {TIMEOUT:g} s", remedy) from exc
    except (ssl.SSLError, ConnectionResetError) as exc:
        raise tls_fault(exc) from exc
    except (OSError, ValueError) as exc:
        raise DeviceError(f"cannot connect: {cited(str(exc))}", remedy) from exc
    connection: ssl.SSLObject = transport.get_extra_info("ssl_object")
    transport.abort()
    return connection


def _certificate(connection: ssl.SSLObject) -> Certificate:
    # Python decodes a certificate only for a context that verifies, and the handshake is over.
    connection.context.verify_mode = ssl.CERT_OPTIONAL
    fields: dict[str, Any] = {}
    with suppress(ValueError, ssl.SSLError):  # a malformed one can still be pinned
        fields = connection.getpeercert() or {}
    return Certificate(
        subject=_name(fields.get("subject", ())),
        issuer=_name(fields.get("issuer", ())),
        names=[cited(str(name)) for _, name in fields.get("subjectAltName", ())[:_MOST_NAMES]],
        not_before=_time(fields.get("notBefore", "")),
        not_after=_time(fields.get("notAfter", "")),
        fingerprint=fingerprint_of(connection.getpeercert(binary_form=True) or b""),
    )


def _name(parts: tuple[tuple[tuple[str, str], ...], ...]) -> str:
    return cited(", ".join(f"{key}={value}" for part in parts for key, value in part))


def _time(text: str) -> str:
    try:
        return format_time(ssl.cert_time_to_seconds(text))
    except (ValueError, OverflowError):
        return "unknown"
