"""The TLS context with which a client checks a server."""

import ssl
from pathlib import Path


def client_context(cafile: str | Path | None = None, cadata: str | None = None) -> ssl.SSLContext:
    """A context that trusts the given authority, or else the system's."""
    context = ssl.create_default_context(cafile=cafile, cadata=cadata)
    # Python 3.13 sets this, and so refuses authorities without key identifiers. Go accepts them.
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context
