"""A Redfish BMC that works a guest's power, with a certificate like those from a factory."""

import base64
import json
import secrets
import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import trustme

from joulie.sim.sandbox.processes import LOOPBACK

SYSTEM = "/redfish/v1/Systems/1"
_RESET = f"{SYSTEM}/Actions/ComputerSystem.Reset"


class GuestBmc(ThreadingHTTPServer):
    username = "joulie"

    def __init__(self, guest):
        super().__init__((LOOPBACK, 0), _Handler)
        self.guest = guest
        self.password = secrets.token_urlsafe()
        self.resets = []
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        trustme.CA().issue_cert("idrac-e2e").configure_cert(tls)
        self.socket = tls.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)

    def handle_error(self, request, client_address):
        """A client that does not trust the certificate hangs up, which is no fault."""

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        if self._admits(SYSTEM):
            reset = {"target": _RESET, "ResetType@Redfish.AllowableValues": [*self._resets]}
            system = {
                "UUID": self.server.guest.uuid,
                "PowerState": "On" if self.server.guest.is_on else "Off",
                "Actions": {"#ComputerSystem.Reset": reset},
            }
            self._answer(200, json.dumps(system).encode())

    def do_POST(self):
        kind = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["ResetType"]
        if self._admits(_RESET):
            self.server.resets.append(kind)
            self._resets[kind]()
            self._answer(204)

    @property
    def _resets(self):
        guest = self.server.guest
        return {"On": guest.power_on, "GracefulShutdown": guest.press_power_button}

    def _admits(self, path):
        account = base64.b64encode(f"{self.server.username}:{self.server.password}".encode())
        if self.headers["Authorization"] != f"Basic {account.decode()}":
            return self._answer(401)
        return self.path == path or self._answer(404)

    def _answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
