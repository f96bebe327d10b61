"""Sends requests to a BMC, so that its password goes nowhere else and its account is not locked."""

import asyncio
import base64
import math
import ssl
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import aiohttp
import msgspec
from yarl import URL

from joulie.api.text import printable
from joulie.api.units import Seconds
from joulie.devices.faults import Blocked, DeviceError
from joulie.devices.redfish_tls import parse_fingerprints, tls_context, tls_fault
from joulie.service.clock import Clock
from joulie.telemetry.fetch import FetchError, fetch

TIMEOUT: Seconds = 20.0
ADDRESS_REMEDY = "give the system's URL, like https://HOST/redfish/v1/Systems/1"

# A BMC locks an account, or the caller's address, after about three wrong passwords.
_WAIT_AFTER_401: Seconds = 60.0
# Some BMCs fail on a connection that is used a second time.
_HEADERS = {"Accept": "application/json", "OData-Version": "4.0", "Connection": "close"}
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_REDIRECTS = 3
_ERROR_BYTES = 65536
_CITED_CHARACTERS = 300
_REMEDIES = {
    401: "check the username and the password, and that the account is not locked",
    403: "the account must be allowed to read the system and to reset it",
}


@dataclass(frozen=True)
class Bmc:
    """The address of one server's BMC, the account to use there, and what to trust."""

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
            raise ValueError(f"address is not an https URL without a password; {ADDRESS_REMEDY}")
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


class _Refusal(Exception):
    """An answer other than 2xx. Its text is the status and the BMC's explanation."""

    def __init__(self, status: int, location: str, explanation: str) -> None:
        super().__init__(f"the BMC answered HTTP {status}{explanation and f' ({explanation})'}")
        self.status, self.location = status, location


@dataclass
class _Login:
    """What is known of one username and password at one BMC."""

    accepted: bool = False
    trial: asyncio.Lock = field(default_factory=asyncio.Lock)
    refusal: str = ""
    retry_at: float = -math.inf


class BmcRequests:
    """Makes authenticated requests, and raises `DeviceError`. After `Blocked` nothing happened."""

    def __init__(self, session: aiohttp.ClientSession, clock: Clock) -> None:
        self._session = session
        self._clock = clock
        self._logins: dict[tuple[object, str], _Login] = defaultdict(_Login)

    async def get(self, bmc: Bmc, url: URL) -> tuple[URL, bytes]:
        """Read a resource, following redirects within the BMC. Returns its final URL and body."""
        for _ in range(1 + _MOST_REDIRECTS):
            try:
                return url, await self._send(bmc, "GET", url)
            except _Refusal as refusal:
                if refusal.status not in _REDIRECTS or not refusal.location:
                    raise _fault(refusal) from refusal
                if (moved := resolve(url, refusal.location)) is None:
                    raise Blocked(
                        f"the BMC redirects to '{cited(refusal.location)}', which is not on the "
                        "same host and port and so gets no password",
                        "if that is the same BMC, use it as the address",
                    ) from refusal
                url = moved
        raise Blocked(f"the BMC redirects more than {_MOST_REDIRECTS} times", ADDRESS_REMEDY)

    async def post(self, bmc: Bmc, url: URL, document: object) -> None:
        """Post an action. It is never sent again after a redirect, which may follow a success."""
        try:
            await self._send(bmc, "POST", url, json=document)
        except _Refusal as refusal:
            raise _fault(refusal) from refusal

    async def _send(self, bmc: Bmc, method: str, url: URL, **request: Any) -> bytes:
        """Until a password has been accepted, only one request at a time may try it."""
        login = self._logins[_origin(url), bmc.authorization]
        async with login.trial:
            if not login.accepted:
                return await self._log_in(login, bmc, method, url, request)
        return await self._log_in(login, bmc, method, url, request)

    async def _log_in(
        self, login: _Login, bmc: Bmc, method: str, url: URL, request: dict[str, Any]
    ) -> bytes:
        if self._clock.monotonic() < login.retry_at:
            raise Blocked(login.refusal, _REMEDIES[401], 401)
        try:
            body = await fetch(
                self._session,
                method,
                str(url),
                TIMEOUT,
                headers=_HEADERS | {"Authorization": bmc.authorization},
                ssl=tls_context(bmc.ca, bmc.pins),
                raise_for_status=_raise_refusal,
                **request,
            )
        except FetchError as exc:
            raise _connection_fault(exc) from exc
        except _Refusal as refusal:
            if refusal.status == 401:
                login.accepted, login.refusal = False, str(refusal)
                login.retry_at = self._clock.monotonic() + _WAIT_AFTER_401
            raise
        login.accepted = True
        return body


def resolve(base: URL, link: object) -> URL | None:
    """Where a link in a BMC's answer leads, or `None` unless that is on the same host and port."""
    if not link or not isinstance(link, str):
        return None
    try:
        url = base.join(URL(link))
        return url.with_user(None) if _origin(url) == _origin(base) else None
    except ValueError:
        return None


def member(document: object, *path: str) -> object:
    """The value at a path in decoded JSON, or `None` if the answer has another shape."""
    for key in path:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def listed(value: object) -> list[object]:
    """The items of a JSON array, or none if the value is something else."""
    return value if isinstance(value, list) else []


def cited(text: str, limit: int = _CITED_CHARACTERS) -> str:
    """A BMC's text on one line, inert, and short enough for an Event or a condition."""
    text = printable(" ".join(text[: 2 * limit].split()))
    return text if len(text) <= limit else f"{text[:limit]}..."


def _origin(url: URL) -> object:
    return url.scheme, url.host, url.port


async def _raise_refusal(response: aiohttp.ClientResponse) -> None:
    if 200 <= response.status < 300:
        return
    body = b""
    # The status counts even if the body never comes, so that no 401 goes unnoticed.
    with suppress(aiohttp.ClientError, OSError):
        while len(body) < _ERROR_BYTES and (chunk := await response.content.read(_ERROR_BYTES)):
            body += chunk
    response.close()
    # Redfish's message about an invalid header cites that header, and Events are widely read.
    account = response.request_info.headers["Authorization"].split()[-1].rstrip("=")
    explanation = cited(_explanation(body).replace(account, "..."))
    raise _Refusal(response.status, response.headers.get("Location", ""), explanation)


def _explanation(body: bytes) -> str:
    """The messages of a Redfish error. Its own `message` mostly only points to the others."""
    try:
        document = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return ""
    error = member(document, "error") or document
    details = member(error, "@Message.ExtendedInfo")
    texts = [member(d, "Message") or member(d, "MessageId") for d in listed(details) or [details]]
    texts = [text for text in texts if isinstance(text, str)] or [member(error, "message")]
    return " ".join(text for text in texts if isinstance(text, str))


def _fault(refusal: _Refusal) -> DeviceError:
    # Only these two redirects promise that the request was not carried out.
    refused = 400 <= refusal.status < 500 or refusal.status in (307, 308)
    kind = Blocked if refused else DeviceError
    return kind(str(refusal), _REMEDIES.get(refusal.status, ""), refusal.status)


def _connection_fault(error: FetchError) -> DeviceError:
    cause = error.__cause__
    if isinstance(cause, aiohttp.ClientConnectorCertificateError):
        return tls_fault(cause.certificate_error)
    if isinstance(cause, aiohttp.ClientConnectorError) and isinstance(
        cause.os_error, ssl.SSLError | ConnectionResetError
    ):
        return tls_fault(cause.os_error)
    return DeviceError(printable(str(error)))
