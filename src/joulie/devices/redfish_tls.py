"""Decides whether a BMC's certificate is trusted: by a pinned fingerprint, or by an authority."""

import hashlib
import re
import ssl
from functools import lru_cache

from joulie.api.text import printable
from joulie.devices.faults import Blocked
from joulie.service.trust import client_context

# Python's default lacks the last two kinds, which are all that some BMCs have: AES-CBC with
# HMAC-SHA1, and RSA key exchange. All are in the one offer, since an attacker could force a retry
# with weaker ones. DHE is left out as in browsers: old firmware picks it with too small a group.
_CIPHERS = "@SECLEVEL=2:ECDHE+AESGCM:ECDHE+CHACHA20:ECDHE+AES:kRSA+AESGCM:kRSA+AES:!aNULL:!AESCCM"
_LABEL = re.compile(r"^sha-?256(\s*fingerprint)?\s*[:=]", re.IGNORECASE)
_DIGEST = re.compile(r"[0-9a-fA-F]{64}")

_PIN = "pin the fingerprint that `joulie bmc check` prints"
_UNKNOWN_ISSUER = "has an unknown issuer", f"put its authority in ca.crt, or {_PIN}"
_WRONG_NAME = "does not name the address's host", f"use a name that it has, or {_PIN}"
# By OpenSSL's X509_V_ERR codes.
_REFUSALS = {
    **dict.fromkeys((2, 18, 19, 20, 21), _UNKNOWN_ISSUER),
    **dict.fromkeys((62, 64), _WRONG_NAME),
    9: ("is not valid yet", f"set the BMC's clock and renew the certificate, or {_PIN}"),
    10: ("has expired", f"renew it, or {_PIN}"),
}
_NO_CIPHER = "it has no cipher in common with Joulie, which needs AES or ChaCha20 with ECDHE or RSA"
_TOO_OLD = "it has nothing newer than TLS 1.1"
_HANDSHAKE_CAUSES = {
    "SSLV3_ALERT_HANDSHAKE_FAILURE": _NO_CIPHER,
    "TLSV1_ALERT_INSUFFICIENT_SECURITY": _NO_CIPHER,
    "TLSV1_ALERT_PROTOCOL_VERSION": _TOO_OLD,
    "UNSUPPORTED_PROTOCOL": _TOO_OLD,
    "UNSAFE_LEGACY_RENEGOTIATION_DISABLED": "it lacks secure renegotiation (RFC 5746)",
    "WRONG_SIGNATURE_TYPE": "it signs the handshake with SHA-1",
    "WRONG_VERSION_NUMBER": "that port does not speak TLS",
}


class UntrustedCertificate(Blocked):
    """The BMC's certificate was refused, so nothing was sent to it."""


class HandshakeFailed(Blocked):
    """No TLS connection could be agreed with the BMC, so nothing was sent to it."""


class _PinMismatch(ssl.SSLCertVerificationError):
    """The certificate, whose fingerprint is the one argument, is none of those that are pinned."""


class _PinnedConnection(ssl.SSLObject):
    """A connection that checks the pin as part of its handshake, before it can carry a request."""

    def do_handshake(self) -> None:
        super().do_handshake()
        assert isinstance(self.context, _PinnedContext)
        found = fingerprint_of(self.getpeercert(binary_form=True) or b"")
        if found not in self.context.pins:
            raise _PinMismatch(found)


class _PinnedContext(ssl.SSLContext):
    """Trusts the certificates with these fingerprints, whatever their names, issuers and dates."""

    sslobject_class = _PinnedConnection
    pins: frozenset[str]


def fingerprint_of(der: bytes) -> str:
    """A certificate's SHA-256 fingerprint, written as openssl and browsers show it."""
    return hashlib.sha256(der).digest().hex(":").upper()


def parse_fingerprints(text: str) -> frozenset[str]:
    """Read one fingerprint from each line. Raises `ValueError`, which cites none of the text."""
    pins = set()
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        digits = re.sub(r"[\s:]", "", _LABEL.sub("", line.strip()))
        if not _DIGEST.fullmatch(digits):
            raise ValueError(
                f"line {number} is no SHA-256 fingerprint, which has 64 hexadecimal digits; "
                "`joulie bmc check` prints it"
            )
        pins.add(bytes.fromhex(digits).hex(":").upper())
    return frozenset(pins)


# Each holds 20 kB, and takes far less time to make again than the handshake that it is for.
@lru_cache(maxsize=128)
def tls_context(ca: str, pins: frozenset[str]) -> ssl.SSLContext:
    """Trust the pins if there are any, or else the PEM authority, or else the system's."""
    if not pins:
        return _for_bmcs(client_context(cadata=ca or None))
    context = _PinnedContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode, context.pins = False, ssl.CERT_NONE, pins
    return _for_bmcs(context)


def tls_fault(error: Exception) -> Blocked:
    """Say why a handshake failed, and what to do about it."""
    if isinstance(error, _PinMismatch):
        return UntrustedCertificate(
            f"the BMC's certificate has the fingerprint {error.args[0]}, which is not pinned",
            "if the BMC was given a new certificate, pin that; if not, another machine is "
            "answering at its address",
        )
    if isinstance(error, ssl.SSLCertVerificationError):
        cause, remedy = _REFUSALS.get(error.verify_code, ("is refused", f"replace it, or {_PIN}"))
        detail = printable(error.verify_message.rstrip("."))
        return UntrustedCertificate(f"the BMC's certificate {cause} ({detail})", remedy)
    reason = getattr(error, "reason", None) or type(error).__name__
    cause = _HANDSHAKE_CAUSES.get(reason, "it broke off, as some do that share no cipher with us")
    return HandshakeFailed(
        f"the TLS handshake with the BMC failed: {cause} ({reason})",
        "check the port, and turn on TLS 1.2 with AES in the BMC or update its firmware",
    )


def unverified_context() -> ssl.SSLContext:
    """A context in which to look at any certificate. No request may be sent through it."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return _for_bmcs(context)


def _for_bmcs(context: ssl.SSLContext) -> ssl.SSLContext:
    context.minimum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(_CIPHERS)
    return context
