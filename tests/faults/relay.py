"""Stands between the controller and the sandbox's Prometheus."""

import json
import threading
import urllib.request
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from joulie.sim.sandbox.processes import LOOPBACK

direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Relay(ThreadingHTTPServer):
    def __init__(self):
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.prometheus = ""
        self.mode = "pass"  # or "cut", or "nan"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        relay = self.server
        if relay.mode == "cut" or not relay.prometheus:
            return
        with suppress(OSError), direct.open(relay.prometheus + self.path, timeout=30) as response:
            answer = json.load(response)
            for series in answer["data"]["result"] if relay.mode == "nan" else ():
                series["value"][1] = "NaN"
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass
