"""What a simulated BMC demands before it answers: TLS, a password, and a well-formed request."""

import hmac
import math
import ssl
from collections.abc import Callable
from contextlib import suppress
from weakref import WeakSet

import msgspec
from aiohttp import BasicAuth, web
from aiohttp.typedefs import Handler

from joulie.api.errors import InputError
from joulie.api.units import Seconds
from joulie.sim.simulator.bmc.quirks import Quirk
from joulie.sim.simulator.bmc.settings import BmcSettings

ROOT = "/redfish/v1"

_LOCKED_AFTER = 3
_LOCKED_FOR: Seconds = 60.0
_OLD_CIPHERS = "AES256-SHA:AES128-SHA:ECDHE-ECDSA-AES128-SHA"


class AccessControl:
    """The checks that every request passes. `now` gives the time for a lockout."""

    def __init__(self, settings: BmcSettings, password: str, now: Callable[[], float]) -> None:
        self._settings, self._now = settings, now
        self._account = f"{settings.username}:{password}".encode()
        self._failures, self._locked_until = 0, -math.inf
        self._used_connections: WeakSet[object] = WeakSet()

    @web.middleware
    async def check(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Refuse or redirect the request, or else pass it on."""
        quirks = self._settings.quirks
        if Quirk.NO_KEEP_ALIVE in quirks:
            if request.transport in self._used_connections:
                raise error(
                    web.HTTPInternalServerError, "InternalError", "The connection is stale."
                )
            self._used_connections.add(request.transport)
        if Quirk.ODATA_VERSION in quirks and request.headers.get("OData-Version") != "4.0":
            raise error(web.HTTPPreconditionFailed, "HeaderMissing", "OData-Version must be 4.0.")
        if Quirk.FINAL_SLASH in quirks and not request.path.endswith("/"):
            raise web.HTTPPermanentRedirect(f"{request.rel_url.raw_path}/")
        if request.path.rstrip("/") != ROOT:  # the standard leaves the service root open
            self._authenticate(request)
        if Quirk.READ_ONLY_ACCOUNT in quirks and request.method == "POST":
            raise error(web.HTTPForbidden, "InsufficientPrivilege", "The account may only read.")
        return await handler(request)

    def _authenticate(self, request: web.Request) -> None:
        if self._now() < self._locked_until:
            raise _unauthorized("The account is locked.")
        given = b""
        with suppress(ValueError):
            stated = BasicAuth.decode(request.headers.get("Authorization", ""), "utf-8")
            given = f"{stated.login}:{stated.password}".encode()
        if hmac.compare_digest(given, self._account):
            self._failures = 0
            return
        self._failures += bool(given)
        if Quirk.LOCKOUT in self._settings.quirks and self._failures >= _LOCKED_AFTER:
            self._failures, self._locked_until = 0, self._now() + _LOCKED_FOR
        raise _unauthorized("The user name or the password is wrong.")


def server_tls(settings: BmcSettings) -> ssl.SSLContext:
    """The TLS context of the Redfish service. Raises `InputError`."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    if Quirk.OLD_CIPHERS in settings.quirks:
        context.maximum_version = ssl.TLSVersion.TLSv1_2
        context.set_ciphers(_OLD_CIPHERS)
    if Quirk.FACTORY_CERTIFICATE in settings.quirks:
        _load_factory_certificate(context)
        return context
    assert settings.cert_file
    try:
        context.load_cert_chain(settings.cert_file, settings.key_file, password="")
    except OSError as exc:
        raise InputError(
            "SIM_REDFISH_TLS_CERT_FILE and SIM_REDFISH_TLS_KEY_FILE must name a PEM certificate "
            f"and its unencrypted key: {exc.strerror}"
        ) from exc
    return context


def error(kind: type[web.HTTPException], code: str, message: str) -> web.HTTPException:
    """A Redfish error. As on real BMCs, the cause is only in `@Message.ExtendedInfo`."""
    details = [{"MessageId": f"Base.1.0.{code}", "Message": message}]
    body = {"code": f"Base.1.0.{code}", "message": "See ExtendedInfo."}
    text = msgspec.json.encode({"error": body | {"@Message.ExtendedInfo": details}}).decode()
    return kind(text=text, content_type="application/json")


def _unauthorized(message: str) -> web.HTTPException:
    refusal = error(web.HTTPUnauthorized, "NoValidSession", message)
    refusal.headers["WWW-Authenticate"] = 'Basic realm="joulie-simulator"'
    return refusal


def _load_factory_certificate(context: ssl.SSLContext) -> None:
    """Make up a certificate that names no usable address, from an issuer that is not served."""
    try:
        import trustme
    except ModuleNotFoundError as exc:
        raise InputError(
            f"SIM_REDFISH_QUIRKS: {Quirk.FACTORY_CERTIFICATE} needs {exc.name}; "
            "in the checkout, run: pip install '.[sandbox]'"
        ) from exc
    vendor = trustme.CA(organization_name="Simulated vendor", organization_unit_name="Factory")
    certificate = vendor.issue_cert(
        "testhost",
        common_name="testhost",
        organization_name="Simulated vendor",
        organization_unit_name="BMC",
        key_type=trustme.KeyType.RSA,
    )
    certificate.configure_cert(context)
