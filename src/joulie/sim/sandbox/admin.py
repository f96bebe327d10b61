"""Blocking requests as the cluster's administrator, for setting a sandbox up."""

import json
import ssl
import time
from functools import partial
from typing import Any

import urllib3

from joulie.kube.errors import Unavailable, error_for

_KEPT_CONNECTIONS = 32
# The API server closes a connection that has been idle for 90 s, even as a request is on its way.
_KEPT_SECONDS = 60


class Admin:
    """A blocking client for the API server, with the administrator's rights.

    Threads may share one. It keeps its connections, because a handshake costs more than a request.
    """

    def __init__(self, server: str, tls: ssl.SSLContext, token: str) -> None:
        self._token = token
        self._new_pool = partial(
            urllib3.connection_from_url,
            server,
            ssl_context=tls,
            maxsize=_KEPT_CONNECTIONS,
            timeout=90,
            retries=False,
        )
        self._connections, self._connected_at = self._new_pool(), time.monotonic()

    def request(self, method: str, path: str, body: object = None) -> Any:
        """Send one request and return its JSON answer.

        A PATCH is a merge patch. Failures are those of `kube.errors`.
        """
        if time.monotonic() - self._connected_at > _KEPT_SECONDS:
            self._connections, self._connected_at = self._new_pool(), time.monotonic()
        content_type = "merge-patch+json" if method == "PATCH" else "json"
        try:
            response = self._connections.urlopen(
                method,
                path,
                body=None if body is None else json.dumps(body).encode(),
                headers={
                    "Authorization": f"Bearer {self._token}",
                    "Content-Type": f"application/{content_type}",
                },
            )
        except urllib3.exceptions.HTTPError as exc:
            raise Unavailable(f"{method} {path}: {exc}") from exc
        if response.status >= 300:
            cause = response.data.decode(errors="replace")
            raise error_for(response.status, f"{method} {path}: {cause}")
        return response.json()

    def get(self, path: str) -> Any:
        """Read an object or a list."""
        return self.request("GET", path)

    def post(self, path: str, body: object) -> Any:
        """Create an object."""
        return self.request("POST", path, body)

    def patch(self, path: str, body: object) -> Any:
        """Apply a merge patch to an object."""
        return self.request("PATCH", path, body)
