"""Starts the real controller, and reads what it wrote."""

import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import msgspec
from prometheus_client import CollectorRegistry

from joulie.api.labels import POWER_PROFILE
from joulie.api.times import format_time
from joulie.config.settings import load
from joulie.controller.cache import ClusterCache
from joulie.controller.dependencies import Dependencies
from joulie.controller.metrics import Metrics
from joulie.controller.settings import Settings
from joulie.kube.client import EVERYTHING
from joulie.sim.sandbox.processes import LOOPBACK
from joulie.sim.sandbox.roles import ROLES
from tests.support.cluster import EVENTS, NODES, PODS, TWINS
from tests.support.waiting import eventually

CPU = {"sockets": 2, "totalCores": 192, "capRange": {"maxWattsPerSocket": 360}}
GPU = {
    "count": 4,
    "rawModel": "NVIDIA H100 NVL",
    "capRangePerGpu": {"minWatts": 200, "maxWatts": 400},
    "controlAvailable": True,
}


def hardware(age=0, **parts):
    return {"updatedAt": format_time(time.time() - age), "cpu": CPU} | parts


class Harness:
    """With two like nodes and the default policy, the first by name is performance."""

    def __init__(self, cluster):
        self.cluster = cluster

    def add(self, *names, labels=None, **parts):
        for name in names:
            self.cluster.add_node(name, labels)
            self.cluster.add_hardware(name, hardware(**parts))

    def start(self, name=None, wait=True, **environ):
        defaults = {"NODE_SELECTOR": "joulie.io/managed=true", "RECONCILE_INTERVAL": "500ms"}
        return self.cluster.start("controller", defaults | environ, name=name, wait=wait)

    def twins(self):
        return {twin["spec"]["nodeName"]: twin for twin in self.cluster.get(TWINS)["items"]}

    def status(self, node):
        return self.twins()[node]["status"]

    def classes(self):
        return {node: twin["status"]["schedulableClass"] for node, twin in self.twins().items()}

    def reaches(self, **classes):
        def check():
            assert self.classes() == classes
            return True

        eventually(check)

    def metadata(self, node):
        return self.cluster.get(f"{NODES}/{node}")["metadata"]

    def label(self, node):
        return self.metadata(node)["labels"].get(POWER_PROFILE)

    def reasons(self, node):
        return {c["type"]: c["reason"] for c in self.status(node)["conditions"]}

    def set_phase(self, pod, phase):
        self.cluster.patch(f"{PODS}/{pod}/status", {"status": {"phase": phase}})

    def events(self, node):
        events = self.cluster.get(EVENTS)["items"]
        return [event["reason"] for event in events if event["involvedObject"]["name"] == node]


def dependencies(client, clock, **environ):
    """The shared parts of a controller that runs inside the test."""
    settings = load(Settings, {"NODE_SELECTOR": "joulie.io/managed=true"} | environ)
    cache = ClusterCache(client, settings, clock)
    return Dependencies(settings, clock, cache, Metrics(CollectorRegistry(), clock))


def after_passes(controller, count=3):
    """Wait until the controller has had that many more chances to act."""

    def passes():
        return controller.metric("joulie_controller_pass_cpu_seconds_count")

    enough = passes() + count
    eventually(lambda: passes() >= enough)


def version(metadata):
    """One etcd numbers the writes to all kinds, so versions give their order."""
    return int(metadata["resourceVersion"])


def account(cluster, name, *, without):
    """A kubeconfig with the controller's rights, less those on one resource."""
    rules = [rule for rule in ROLES["controller"] if rule["resources"] != [without]]
    return cluster.plane.add_account(name, rules)


async def history(kube, resource, since, until):
    """Each stored version after `since`, as (event type, object), until one satisfies `until`."""
    seen = []
    async with kube.watch(resource, EVERYTHING, str(since)) as events:
        async for event in events:
            if event.type != "BOOKMARK":
                seen.append((event.type, msgspec.json.decode(event.object)))
                if until(seen):
                    return seen
    raise AssertionError(f"the watch ended after {seen}")


@contextmanager
def web_server(answer, tls=None):
    """Serves `answer(request)`, a status and a body, on loopback. Gives `host:port`."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((LOOPBACK, 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"{LOOPBACK}:{server.server_port}"
        finally:
            server.shutdown()


def exposition(gauges=(), counters=()):
    """Samples for a minute back and eight ahead, so that one scrape gives exact rates at once.

    Both are mappings from a series to its watts or degrees.
    """
    now = int(time.time())
    series = [(name, value, 0) for name, value in dict(gauges).items()]
    series += [(name, 1e6, watts) for name, watts in dict(counters).items()]
    return "".join(
        f"{name} {start + watts * second} {1000 * (now + second)}\n"
        for name, start, watts in series
        for second in range(-60, 480, 2)
    ).encode()
