"""Servers that stand between the controller and the sandbox's Prometheus and BMCs."""

import json
import ssl
import threading
import urllib.request
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPSConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from joulie.sim.sandbox.processes import LOOPBACK

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Relay(ThreadingHTTPServer):
    """Passes requests on to `upstream`, and spoils the answers while it has a `mode`."""

    def __init__(self, handler):
        super().__init__((LOOPBACK, 0), handler)
        self.address = f"{LOOPBACK}:{self.server_port}"
        self.upstream = self.mode = ""
        self.spoiled = 0
        self.identities = None  # the sandbox's, where it speaks TLS

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def finish_request(self, request, client_address):
        with suppress(OSError, HTTPException):  # either side may be killed at any time
            if self.identities:
                tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
                tls.load_cert_chain(self.identities.cert_file, self.identities.key_file)
                request = tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.do_GET()

    def body(self):
        return self.rfile.read(int(self.headers.get("Content-Length", 0)))

    def answer(self, status, body, location=None):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        if location:
            self.send_header("Location", location)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class PrometheusHandler(_Handler):
    def do_GET(self):
        relay = self.server
        if relay.mode == "cut" or not relay.upstream:
            return
        form = self.body() if self.command == "POST" else None
        with direct.open(relay.upstream + self.path, form, timeout=30) as response:
            answer = json.load(response)
        for series in answer["data"]["result"] if relay.mode == "nan" else ():
            series["value"][1] = "NaN"
        self.answer(200, json.dumps(answer).encode())


class BmcHandler(_Handler):
    """The last two modes carry a reset out, and then lose or deny it."""

    MODES = ("busy", "web page", "unknown state", "always on", "no answer", "error after the act")

    def do_GET(self):
        relay, mode = self.server, self.server.mode
        relay.spoiled += bool(mode)
        body = self.body()
        if mode == "busy":
            return self.answer(503, b"")
        upstream = HTTPSConnection(relay.upstream, context=relay.identities.client_tls, timeout=30)
        try:
            upstream.request(self.command, self.path, body, dict(self.headers))
            response = upstream.getresponse()
            status, body = response.status, response.read()
        finally:
            upstream.close()
        if mode == "no answer":
            return None
        if mode == "error after the act" and self.command == "POST":
            status, body = 500, b""
        elif mode == "web page" and self.command == "GET":
            status, body = 200, b"<html>Please log in.</html>"
        elif mode in ("unknown state", "always on") and b'"UUID"' in body:
            state = "On" if mode == "always on" else "Unknown"
            body = json.dumps(json.loads(body) | {"PowerState": state}).encode()
        return self.answer(status, body, response.getheader("Location"))
