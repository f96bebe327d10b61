"""HTTPS with a certificate that may be renewed while the extender runs."""

import logging
import ssl
from pathlib import Path

from joulie.api.errors import InputError

log = logging.getLogger(__name__)


def renewing_context(cert_file: Path, key_file: Path) -> ssl.SSLContext:
    """Make a server context whose handshakes use the newest certificate and key that load."""
    seen = _versions(cert_file, key_file)
    current = listening = _load(cert_file, key_file)

    def on_handshake(connection: ssl.SSLSocket | ssl.SSLObject, *_: object) -> None:
        nonlocal seen, current
        if (versions := _versions(cert_file, key_file)) != seen:
            seen = versions
            try:
                current = _load(cert_file, key_file)
                log.info("serving a renewed certificate")
            except InputError as exc:
                log.warning("keeping the previous certificate: %s", exc)
        connection.context = current

    listening.sni_callback = on_handshake  # called whether or not the client names a server
    return listening


def _load(cert_file: Path, key_file: Path) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        # Without a password OpenSSL would prompt for one.
        context.load_cert_chain(cert_file, key_file, password="")
    except OSError as exc:
        raise InputError(
            f"{cert_file}, {key_file}: {exc.strerror}; EXTENDER_TLS_CERT_FILE and "
            "EXTENDER_TLS_KEY_FILE must name a PEM certificate and its unencrypted key"
        ) from exc
    return context


def _versions(*files: Path) -> list[tuple[int, int, int]] | None:
    try:
        return [(s.st_ino, s.st_mtime_ns, s.st_size) for s in map(Path.stat, files)]
    except OSError:
        return None
