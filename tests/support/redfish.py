"""A caller of one ComputerSystem, and the simulator's BMCs without the rest of the simulator."""

import asyncio
import base64
import json
import socket
import ssl
import threading
import urllib.error
import urllib.request
from contextlib import contextmanager
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import NamedTuple

from aiohttp import web

from joulie.config.settings import Address
from joulie.service.clock import Clock
from joulie.service.http import listening
from joulie.sim.sandbox.processes import LOOPBACK, free_port
from joulie.sim.simulator.bmc.access import server_tls
from joulie.sim.simulator.bmc.quirks import parse_quirks
from joulie.sim.simulator.bmc.redfish import SimulatedBmc
from joulie.sim.simulator.bmc.settings import BmcSettings
from joulie.sim.simulator.debug_log import DebugLog
from joulie.sim.simulator.descriptions import NodeDescription
from joulie.sim.simulator.fleet import SimFleet
from joulie.sim.simulator.settings import DebugSettings
from joulie.sim.world.facility import Climate
from joulie.sim.world.machines import Machine
from joulie.sim.world.manifests import system_uuid

PASSWORD = "s3cret"


class System:
    def __init__(self, address, username, password, ca):
        self.address = address
        self._account = base64.b64encode(f"{username}:{password}".encode()).decode()
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=ca))
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), tls)

    def call(self, suffix="", body=None):
        """Gives the status and the answer."""
        headers = {"Authorization": f"Basic {self._account}", "Content-Type": "application/json"}
        request = urllib.request.Request(self.address + suffix, body, headers)
        try:
            response = self._opener.open(request, timeout=30)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.loads(response.read() or "null")

    @property
    def state(self):
        return self.call()[1]["PowerState"]

    def reset(self, kind):
        body = json.dumps({"ResetType": kind}).encode()
        return self.call("/Actions/ComputerSystem.Reset", body)[0]


class Seen(NamedTuple):
    method: str
    path: str
    status: int
    headers: dict


class SimulatedBmcs:
    """The simulator's Redfish service, with what `Sushy` offers. Time moves only by `advance`.

    `edit(request, response)` may replace an answer, for what no quirk covers.
    """

    def __init__(self, settings, names):
        self.seen, self.edit = [], lambda _, response: response
        self.names = names or [f"s{number}" for number in range(8)]
        self._unused, self._settings = list(self.names), settings
        self.fleet = SimFleet(1, Climate(), now=0)
        machines = (Machine(name, "AMD_EPYC_9654", 2, 192, 512) for name in self.names)
        self.fleet.sync_nodes({each.name: NodeDescription(each, fake=True) for each in machines})
        self.clock = Clock(monotonic=lambda: self.fleet.now)
        log = DebugLog(DebugSettings())
        self.app = SimulatedBmc(settings, PASSWORD, self.fleet, log, self.clock).app()
        self.app.middlewares.insert(0, self._record)
        self.origin = f"https://{LOOPBACK}:{settings.address.port}"

    @web.middleware
    async def _record(self, request, handler):
        try:
            response = await handler(request)
        except web.HTTPException as refusal:
            response = web.Response(
                status=refusal.status, body=refusal.body, headers=refusal.headers
            )
        response = self.edit(request, response)
        self.seen.append(Seen(request.method, request.path, response.status, request.headers))
        return response

    def change(self, **members):
        """From now on, every system's document has these members."""

        def edit(_, response):
            if response.status == 200 and "Actions" in (document := json.loads(response.body)):
                return web.json_response(document | members)
            return response

        self.edit = edit

    def advance(self, seconds):
        self.fleet.advance(self.fleet.now + seconds)

    @cached_property
    def fingerprint(self):
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        tls.set_ciphers("ALL")
        with tls.wrap_socket(socket.create_connection(self._settings.address)) as connection:
            return sha256(connection.getpeercert(binary_form=True)).digest().hex(":").upper()

    def take(self, *, pinned=True):
        """A system that no test has used: its UUID, and the keys of a Secret for it."""
        name = self._unused.pop(0)
        address = f"{self.origin}/redfish/v1/Systems/{name}"
        keys = {"address": address, "username": "joulie", "password": PASSWORD}
        return system_uuid(name), keys | ({"fingerprint": self.fingerprint} if pinned else {})

    def system(self, identity):
        return _Server(
            self.fleet.hardware(next(n for n in self.names if system_uuid(n) == identity))
        )


class _Server(NamedTuple):
    """The truth about a machine, whatever its BMC says."""

    hardware: object

    @property
    def state(self):
        return self.hardware.power_state.value


@contextmanager
def simulated_bmcs(*quirks, certificate=None, tls=None, names=None):
    """Serves from a thread, with a factory certificate unless one is given."""
    quirks = parse_quirks(",".join([*quirks, "factory-certificate"]))
    address = Address(LOOPBACK, free_port())
    settings = BmcSettings(address, password_file=Path("unused"), quirks=quirks)
    if certificate:
        certificate.configure_cert(tls := tls or ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
    bmcs, loop = SimulatedBmcs(settings, names), asyncio.new_event_loop()
    serving = listening(bmcs.app, address, "", tls or server_tls(settings))
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()
    asyncio.run_coroutine_threadsafe(serving.__aenter__(), loop).result()
    try:
        yield bmcs
    finally:
        asyncio.run_coroutine_threadsafe(serving.__aexit__(None, None, None), loop).result()
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
