"""What a large fleet's machines would do: agents confirm ceilings, and BMCs switch the power."""

import asyncio
import time
from contextlib import contextmanager
from dataclasses import replace
from threading import Event, Thread

import trustme
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization

from benchmarks import fleet
from joulie.api import labels
from joulie.api.core import Object
from joulie.api.hardware import HeldCeiling
from joulie.api.times import format_time
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.informer import Informer
from joulie.kube.resources import NODE_HARDWARES, Resource
from joulie.service.lifecycle import in_background
from joulie.sim.sandbox.processes import LOOPBACK
from joulie.sim.world.sleep import SHUTDOWN_S, PowerState
from tests.support.redfish import simulated_bmcs

_SECRETS = Resource("v1", "Secret", "secrets", Object)
# Real agents do not wait for each other, so this is well above what the controller has in flight.
_CONFIRMING_AT_ONCE = 96


class Agents:
    """Every node's agent. Each obeys a ceiling as soon as its watch shows it, and confirms it."""

    def __init__(self, nodes):
        self.ceilings = {}  # in force, by the node's index
        self.received = 0
        self._indices = {fleet.node_name(index): index for index in range(nodes)}
        self._unconfirmed = asyncio.Queue()

    def most_watts(self, index):
        """The most that the node's CPUs and GPUs can draw now."""
        if ceiling := self.ceilings.get(index):
            return fleet.SOCKETS * ceiling.cpu_watts_per_socket + (ceiling.gpu_watts or 0)
        return fleet.machine(index).tdp

    async def run(self, cluster, over):
        async with KubeClient(await from_kubeconfig(str(cluster.kubeconfig)), "agents") as client:
            watch = Informer(client, NODE_HARDWARES, lambda h: h.spec.ceiling, on_change=self._obey)
            confirming = (self._confirm(client) for _ in range(_CONFIRMING_AT_ONCE))
            async with in_background(watch.run(), *confirming):
                await asyncio.to_thread(over.wait)

    def _obey(self, name, _, ceiling):
        self.ceilings[self._indices[name]] = ceiling
        self.received += 1
        self._unconfirmed.put_nowait(self._indices[name])

    async def _confirm(self, client):
        while True:
            index = await self._unconfirmed.get()
            kind = fleet.machine(index)
            held = HeldCeiling(self.ceilings[index].id, fleet.SOCKETS, node_boot_id=fleet.BOOT_ID)
            status = {"updatedAt": format_time(time.time()), "cpu": {"ceiling": held}}
            if kind.gpus:
                least, most = (
                    kind.gpus * w for w in (kind.gpu_entry.min_watts, kind.gpu_entry.max_watts)
                )
                busy = {"least_watts": least, "most_watts": most, "wanted_watts": most}
                gpus = HeldCeiling(
                    held.id, kind.gpus, busy=kind.gpus, node_boot_id=fleet.BOOT_ID, **busy
                )
                status["gpu"] = {"ceiling": gpus}
            await client.patch(
                replace(NODE_HARDWARES, model=Object),
                fleet.node_name(index),
                {"status": status},
                subresource="status",
            )


@contextmanager
def agents(cluster, nodes):
    """Run `Agents` in a thread during the block."""
    running, over = Agents(nodes), Event()
    thread = Thread(target=lambda: asyncio.run(running.run(cluster, over)), daemon=True)
    thread.start()
    try:
        yield running
    finally:
        over.set()
        thread.join()


@contextmanager
def bmcs(cluster, nodes):
    """Serve a BMC for each node, and store its Secret. Gives the set of the nodes that are off."""
    authority, off = trustme.CA(), set()
    names = [fleet.node_name(index) for index in range(nodes)]
    with simulated_bmcs(certificate=authority.issue_cert(LOOPBACK), names=names) as served:

        def shut_down_at_once(request, response):
            if request.method == "POST":
                server = served.fleet.hardware(name := request.match_info["node"])
                server.advance(server.now + SHUTDOWN_S)
                (off.add if server.power_state is PowerState.OFF else off.discard)(name)
            return response

        async def add_secret(client, name):
            keys = served.take(pinned=False)[1] | {"node": name, "ca.crt": next(certificates)}
            metadata = {"name": name, "labels": {labels.BMC: "true"}}
            await client.create(_SECRETS, {"metadata": metadata, "stringData": keys}, "default")

        served.edit, certificates = shut_down_at_once, _certificates_of(authority)
        fleet.for_each(cluster, names, add_secret)
        yield off


def _certificates_of(authority):
    """Ever new certificates of one authority, so that no two Secrets have the same `ca.crt`."""
    first = x509.load_pem_x509_certificate(authority.cert_pem.bytes())
    key = serialization.load_pem_private_key(authority.private_key_pem.bytes(), None)
    while True:
        another = x509.CertificateBuilder(
            first.issuer,
            first.subject,
            first.public_key(),
            x509.random_serial_number(),
            first.not_valid_before_utc,
            first.not_valid_after_utc,
            list(first.extensions),
        )
        yield another.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()
