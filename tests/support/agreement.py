"""Sets the nodes that the scheduling simulation offers a pod against those of kube-scheduler.

An extender records the nodes that have passed the scheduler's own filters. It refuses them all, so
no pod is bound and every pod meets the same cluster.
"""

import asyncio
import json
import math
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from typing import NamedTuple

import numpy as np

from joulie.api.labels import MANAGED
from joulie.config.settings import load
from joulie.control.columns import as_columns
from joulie.control.scheduling.pending import PendingBatches
from joulie.control.scheduling.snapshot import Snapshot
from joulie.controller.cache import ClusterCache
from joulie.controller.settings import Settings
from joulie.kube.client import KubeClient
from joulie.kube.credentials import from_kubeconfig
from joulie.kube.errors import NotFound
from joulie.service.clock import Clock
from joulie.sim.sandbox.processes import LOOPBACK
from tests.support.random_clusters import NAMESPACES, PendingPod, RandomCluster, collection_of
from tests.support.waiting import eventually


class Verdict(NamedTuple):
    """The managed, Ready nodes on which each side would let one pod run."""

    pod: PendingPod
    nodes: int
    ours: set[str]
    real: set[str]

    @property
    def wrongly_offered(self):
        return self.ours - self.real

    @property
    def wrongly_refused(self):
        return self.real - self.ours


def compare(cluster, seed, *, unread):
    """A verdict on each pending pod of a random cluster, which is gone again afterwards."""
    drawn = RandomCluster(seed, unread=unread)
    try:
        _create(cluster, drawn.objects)
        real = _ask_scheduler(cluster, drawn.pending)
        ours = _ask_simulation(asyncio.run(_state_of(cluster)))
    finally:
        cluster.plane.processes.stop("kube-scheduler", grace=0)
        _remove(cluster, drawn.objects)
    nodes = drawn.candidates
    return [
        Verdict(pod, len(nodes), ours.get(pod.key, set()), real.get(pod.key, set()) & nodes)
        for pod in drawn.pending
    ]


def _create(cluster, objects):
    for collection, manifest, status in objects:
        cluster.post(collection, manifest)
        path = f"{collection}/{manifest['metadata']['name']}"
        if status:
            cluster.patch(f"{path}/status", {"status": status})
        if "finalizers" in manifest["metadata"]:
            cluster.plane.admin.request("DELETE", path)


def _remove(cluster, objects):
    """No controller manager runs, so finalizers are taken off here."""
    for collection in dict.fromkeys(each.collection for each in objects):
        if collection != NAMESPACES:
            cluster.delete(collection)
            for left in cluster.get(collection)["items"]:
                path = f"{collection}/{left['metadata']['name']}"
                cluster.patch(path, {"metadata": {"finalizers": None}})
    for collection, manifest, _ in objects:
        if collection == NAMESPACES:
            with suppress(NotFound):
                path = f"{NAMESPACES}/{manifest['metadata']['name']}"
                cluster.delete(f"{path}/pods")
                cluster.delete(path)
                cluster.plane.admin.request("PUT", f"{path}/finalize", manifest)


def _ask_scheduler(cluster, pending):
    def all_were_tried():
        pods = cluster.get("/api/v1/pods?fieldSelector=spec.nodeName=")["items"]
        return all(pod["status"].get("conditions") for pod in pods)

    with _recording_extender() as (url, passed):
        cluster.plane.start_scheduler(url, prioritizeVerb="", ignorable=False)
        for pod in pending:
            cluster.post(collection_of(pod.manifest), pod.manifest)
        eventually(all_were_tried)
        return dict(passed)


@contextmanager
def _recording_extender():
    passed = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            names = asked["NodeNames"]
            passed["{namespace}/{name}".format(**asked["Pod"]["metadata"])] = set(names)
            answer = {"NodeNames": [], "FailedAndUnresolvableNodes": dict.fromkeys(names, "noted")}
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

        def log_message(self, *_):
            pass

    with HTTPServer((LOOPBACK, 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{LOOPBACK}:{server.server_port}", passed
        finally:
            server.shutdown()


async def _state_of(cluster):
    """The cluster as the controller's own watches read it."""
    environ = {"POLICY_TYPE": "adaptive", "NODE_SELECTOR": f"{MANAGED}=true"}
    credentials = await from_kubeconfig(str(cluster.kubeconfig))
    async with KubeClient(credentials, "tests") as client, asyncio.timeout(60):
        cache = ClusterCache(client, load(Settings, environ), Clock())
        watches = [asyncio.ensure_future(work) for work in cache.watches()]
        try:
            for informer in (*cache.informers, *cache.claims.informers):
                await informer.synced.wait()
            cache.refresh()
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.wait(watches)
    return cache.state


def _ask_simulation(state):
    """Offers one pod of each batch one node at a time."""
    names, offered, batches = state.table.names, {}, PendingBatches(state)
    picked = batches.pick()
    assert len(picked) == len(batches.keys)
    for batch in picked:
        snapshot, one = Snapshot(state, 0.0), batch._replace(pods={batch.pod.key: batch.pod})
        (fits,) = snapshot.room.had(as_columns([snapshot.requests(batch)])) & snapshot.suited(batch)
        taken = {
            names[row]
            for row in fits.nonzero()[0]
            if Snapshot(state, 0.0).place(one, np.where(np.arange(len(names)) == row, 1, math.inf))
        }
        offered |= dict.fromkeys(batch.pods, taken)
    return offered
